"""No secret in a URI is shown or recorded."""

import shlex
import sys
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import make_url

from infotune.errors import UsageError
from infotune.logins import Uri
from infotune.request.training import StudyRequest
from infotune.study.storage import Storage
from infotune.tracking.store import choose_store

SECRET = "hunter2"
PASSWORDS = st.text("ab1@/:?#%& é=", max_size=4).map(lambda odd: f"{SECRET}{odd}{SECRET}")


@pytest.mark.parametrize(
    ("uri", "public"),
    [
        ("https://me:hunter2@mlflow.example/a", "https://mlflow.example/a"),
        ("https://hunter2@mlflow.example", "https://mlflow.example"),
        ("https://me:p@hunter2@mlflow.example", "https://mlflow.example"),
        ("https://me:p/hunter2@mlflow.example", "https://mlflow.example"),
        ("https://mlflow.example?token=hunter2", "https://mlflow.example"),
        ("postgresql://me:hunter2@db/runs", "postgresql://me@db/runs"),
        ("postgresql://db/a?password=hunter2&sslmode=allow", "postgresql://db/a?sslmode=allow"),
        ("s3://KEY:a/hunter2@bucket/a?region=eu-west-1", "s3://bucket/a?region=eu-west-1"),
        ("s3://bucket/me@work", "s3://bucket/me@work"),
        ("sqlite:///me@work/mlflow.db", "sqlite:///me@work/mlflow.db"),
    ],
)
def test_a_recorded_command_keeps_only_what_is_public(uri, public):
    request = StudyRequest(storage=uri, tracking_uri=uri)
    assert shlex.split(request.command())[2:] == ["--storage", public, "--tracking-uri", public]
    assert request.recorded() == {"storage": public, "tracking_uri": public}


@given(PASSWORDS, st.sampled_from(["https", "postgresql", "s3"]), st.booleans())
def test_no_password_is_shown_whether_it_is_escaped_or_not(password, scheme, escaped):
    uri = Uri.parse(f"{scheme}://me:{quote(password, safe='') if escaped else password}@host/a")
    assert SECRET not in f"{uri} {uri!r} {uri.hidden_in(f'cannot reach {uri.whole}')}"
    if escaped:
        assert make_url(uri.whole).password == password


@pytest.mark.parametrize("uri", ["s3://KEY:hunter2@bucket/a", "s3://bucket?secret_key=hunter2"])
def test_a_storage_with_a_key_is_refused(uri):
    with pytest.raises(UsageError, match="each node's environment") as refusal:
        Storage.parse(uri)
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize(
    "flags",
    [
        ["--tracking-uri=ftp://me:hunter2@127.0.0.1"],
        ["--tracking-uri=me:hunter2@127.0.0.1"],
        ["--tracking-url=http://me:hunter2@127.0.0.1"],
        ["--trials", "http://me:hunter2@127.0.0.1"],
        ["--storage=ftp://me:hunter2@127.0.0.1"],
    ],
)
def test_a_mistaken_command_is_not_quoted_with_its_password(cli, one_layer, flags):
    study = ["search", "--task=demo", "--objective=ce", "--model", one_layer.name]
    assert SECRET not in "".join(cli(*study, *flags, status=2))


def test_a_database_without_its_driver_is_refused_before_the_study(cli, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    uri = "postgresql+psycopg://me:hunter2@127.0.0.1/runs"
    _, err = cli("search", "--task=demo", "--objective=ce", "--tracking-uri", uri, status=2)
    assert "pip install 'psycopg[binary]'" in err
    assert not list(tmp_path.iterdir())


def test_the_flags_win_over_mlflows_variables(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://me:hunter2@127.0.0.1:5000")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Users/me/tickets")
    store = choose_store(None)
    assert (str(store), store.experiment) == ("http://127.0.0.1:5000", "/Users/me/tickets")
    assert SECRET not in repr(store)
    store = choose_store("databricks://team", "other")
    assert (str(store), store.experiment) == ("databricks://team", "other")
