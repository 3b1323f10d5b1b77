import random


def test_a_packed_object_that_takes_several_reads(store):
    data = random.Random(1).randbytes(200_000)
    store.agent("a").save("step", {"data": data})
    store.agent("a").gc()
    store.close()
    assert store.agent("a").get("data") == data
