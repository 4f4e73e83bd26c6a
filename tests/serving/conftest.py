"""One server that the tests share, so each must use keys and ids of its own."""

import os

import pytest
from servers import CAMPAIGN, SPEC, serving

import budgetrl as brl
from budgetrl.cli import main


@pytest.fixture(scope="session")
def journal(tmp_path_factory):
    brl.Agent(SPEC, **CAMPAIGN, journal=(path := tmp_path_factory.mktemp("server") / "journal")).close()
    return path


@pytest.fixture(scope="session")
def url(journal):
    (temporary := journal.with_name("temporary")).mkdir()
    with serving(journal, env={**os.environ, "TMPDIR": str(temporary)}) as (url, process):
        yield url
        process.terminate()
        assert process.wait() == 0
    assert not [*journal.parent.glob("journal-*"), *temporary.iterdir()]
    assert main(["token", url]) == 2
