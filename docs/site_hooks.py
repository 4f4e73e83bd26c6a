"""What the site takes from outside `docs/`: the examples, the commands' help, and the learners' settings."""

import dataclasses
from pathlib import Path

import griffe
from mkdocs.structure.files import File

from budgetrl.cli import application
from budgetrl.learners.registry import LEARNERS

EXAMPLES = Path(__file__).parent.parent / "examples"
SETTINGS = {
    f"{learner.__module__}.{learner.__name__}.{field.name}": field
    for learner in LEARNERS.values()
    for field in dataclasses.fields(learner)
}


def on_files(files, config):
    for path in filter(Path.is_file, EXAMPLES.iterdir()):
        files.append(File.generated(config, f"examples/{path.name}", abs_src_path=str(path)))


def on_page_markdown(markdown, **_):
    if "<!-- commands -->" in markdown:
        markdown += application().generate_docs(heading_level=2, flatten_commands=True)
    return markdown.replace("](../examples/", "](examples/")


class SettingsAsFields(griffe.Extension):
    """Shows `bonus = setting(0.001, "...")` as a field with that default and that help."""

    def on_attribute_instance(self, *, attr, **_):
        if field := SETTINGS.get(attr.path):
            attr.value, attr.docstring = repr(field.default), griffe.Docstring(field.metadata["help"])
