"""The manual keeps up with the code."""

import re
from pathlib import Path

import pytest

from tumorbench.cli.app import app
from tumorbench.data.description import load_description
from tumorbench.engine.site import Site, load_site
from tumorbench.methods.registry import METHODS
from tumorbench.studies.study import load_study
from tumorbench.studies.study_file import StudyFile

ROOT = Path(__file__).parent.parent


def page(name):
    return (ROOT / "docs" / name).read_text()


@pytest.mark.parametrize(("name", "load"), [("studies.md", load_study), ("data.md", load_description)])
def test_the_yaml_example_is_valid(tmp_path, name, load):
    (tmp_path / "example.yaml").write_text(re.search(r"```yaml\n(.*?)```", page(name), re.DOTALL)[1])
    assert load(tmp_path / "example.yaml").name == "example"


def test_every_setting_and_command_is_documented():
    names = {name for kind in (StudyFile, *METHODS.values()) for name in kind.model_fields} | set(METHODS)
    manual = "".join(map(page, ("studies.md", "methods.md", "prompts.md")))
    assert [name for name in names if not re.search(rf"(`|\b){name}[`.:]", manual)] == []
    commands = [command.callback.__name__ for command in app.registered_commands]
    assert [name for name in commands if f"| `{name} " not in page("commands.md")] == []
    assert [name for name in Site.model_fields if f"`{name}`" not in page("clusters.md")] == []


def test_the_example_site_is_valid():
    assert load_site(ROOT / "sites/v100.yaml").parameters(True)["gres"] == "gpu:v100:1"


def test_links_lead_somewhere():
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", path.read_text()):
            assert (path.parent / target).exists(), (path, target)
