"""What the viewer's page holds, without a browser."""

import base64
import gzip
import re


def data_of(page):
    return gzip.decompress(base64.b64decode(re.search(r"H4sI[\w+/=]+", page)[0])).decode()
