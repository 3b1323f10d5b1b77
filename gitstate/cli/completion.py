"""Completing a step's name as the value of an option."""

import click

from gitstate.cli.options import complete_ref


def complete_ref_option(
    context: click.Context, parameter: click.Parameter, start: str
) -> list[str]:
    # click stops at an option that has no value yet, and leaves the arguments unassigned.
    context.params["name"] = context.params.get("name") or next(iter(context.args), None)
    return complete_ref(context, parameter, start)
