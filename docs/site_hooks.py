"""What the site takes from outside `docs/`: the commands' help and the learners' settings."""

import dataclasses

import griffe

from budgetrl.cli import application
from budgetrl.learners.registry import LEARNERS

SETTINGS = {
    f"{learner.__module__}.{learner.__name__}.{field.name}": field
    for learner in LEARNERS.values()
    for field in dataclasses.fields(learner)
}


def define_env(env):
    env.macro(lambda: application().generate_docs(heading_level=2, flatten_commands=True), "commands")


class SettingsAsFields(griffe.Extension):
    """Shows `bonus = setting(0.001, "...")` as a field with that default and that help."""

    def on_attribute_instance(self, *, attr, **_):
        if field := SETTINGS.get(attr.path):
            attr.value, attr.docstring = repr(field.default), griffe.Docstring(field.metadata["help"])
