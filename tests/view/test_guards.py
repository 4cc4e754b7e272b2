"""Who may read the viewer, which files it gives out, and that users' text stays text."""

import pytest

from explore_cluster.view.server import token_for
from tests.support.stored import StoredRun, entry
from tests.support.viewing import Reply, serving

MARKUP = "\"'></a><marquee onstart=alert(1)>"


@pytest.fixture
def run(tmp_path):
    run = StoredRun(tmp_path / "run", {"a": {}})
    (run.path / "artifacts").mkdir()
    return run


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((name, 200) for name in ("localhost:9000", "127.0.0.1", "[::1]:8765")),
        *((name, 403) for name in ("example.test", "localhost.example.test", "127.0.0.1.test:80")),
    ],
)
def test_on_loopback_only_its_own_names_are_answered(run, get, host, status):
    (run.path / "artifacts/a.txt").write_text("kept")

    for path in ("/", "/live.js", "/runs/run/files/artifacts/a.txt"):
        assert get(path, {"Host": host}).status == status


def test_any_other_address_gets_a_token_of_its_own():
    assert [token_for(address) for address in ("127.0.0.1", "::1")] == [None, None]
    assert len({token_for(address) for address in ("0.0.0.0", "::", "192.0.2.1")} - {None}) == 3


def test_with_a_token_nothing_is_answered_without_it(run, tmp_path):
    (run.path / "artifacts/a.txt").write_text("kept")
    with serving(tmp_path, "secret") as origin:
        entry_page = Reply(origin, "/runs/run/records?token=secret&q=a")
        cookie = entry_page.headers["Set-Cookie"].partition(";")[0]

        assert entry_page.headers["Location"] == "/runs/run/records?q=a"
        assert "HttpOnly" in entry_page.headers["Set-Cookie"]
        for path in ("/", "/live.js", "/runs/run/records", "/runs/run/files/artifacts/a.txt"):
            assert Reply(origin, path).status == 403
            assert Reply(origin, f"{path}?token=s%C3%A9cret").status == 403
            assert Reply(origin, path, {"Cookie": f"{cookie}x"}).status == 403
            assert Reply(origin, path, {"Cookie": cookie, "Host": "lab.test"}).status == 200


def test_users_text_stays_text_on_every_page(tmp_path, get):
    unit = entry(
        1, item_id=MARKUP, family=MARKUP, node=MARKUP, error=MARKUP, item={MARKUP: MARKUP},
        weighted_flags={MARKUP: 1}, artifacts={MARKUP: f"artifacts/{MARKUP}.mp4"},
    )  # fmt: skip
    unit.output = unit.traceback = MARKUP
    StoredRun(tmp_path / "run", {"a": {}}, name=MARKUP).add("a", 0, [[unit, entry()]])

    findings = get("/runs/run/findings")
    paths = ["/", "/runs/run/", "/runs/run/records", "/runs/run/records?id=a/0/1/0"]
    paths += [
        f"/runs/run/records?{name}={MARKUP.replace(' ', '+')}" for name in ("q", "id", "item")
    ]

    for page in [findings, findings.follow(MARKUP), *map(get, paths)]:
        assert MARKUP in page.text or ("value", MARKUP) in page.attributes, page.path
        assert "marquee" not in page.tags
        assert "script-src 'self';" in page.headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("name", "content", "served_as"),
    [
        ("page.html", b"<script>alert(1)</script>", "text/plain"),
        ("drawing.svg", b"<svg onload='alert(1)'/>", "text/plain"),
        ("code.js", b"alert(1)", "text/plain"),
        ("weights", b"\0\1", "application/octet-stream"),
        ("frame.PNG", b"<script>", "image/png"),
    ],
)
def test_an_artifact_is_never_served_as_a_page_or_a_script(run, get, name, content, served_as):
    (run.path / "artifacts" / name).write_bytes(content)

    reply = get(f"/runs/run/files/artifacts/{name}")

    assert (reply.body, reply.headers.get_content_type()) == (content, served_as)
    assert reply.headers["X-Content-Type-Options"] == "nosniff"
    assert reply.headers["Content-Security-Policy"].startswith("sandbox;")


def test_a_video_can_be_fetched_in_parts(run, get):
    (run.path / "artifacts/a.mp4").write_bytes(b"0123456789")

    reply = get("/runs/run/files/artifacts/a.mp4", {"Range": "bytes=2-4"})

    assert (reply.status, reply.body, reply.headers["Content-Type"]) == (206, b"234", "video/mp4")


def test_only_a_runs_kept_files_are_given_out(run, tmp_path):
    (tmp_path / "private.txt").write_text("private")
    (run.path / "artifacts/link").symlink_to(tmp_path / "private.txt")
    StoredRun(tmp_path / "neighbour", {"a": {}})
    files = ["manifest.json", "artifacts/link", "artifacts/../manifest.json", "artifacts/"]
    files += [
        "artifacts/..%2F..%2Fprivate.txt",
        f"artifacts/{tmp_path}/private.txt",
        "artifacts/%00",
    ]

    with serving(run.path) as origin:
        assert Reply(origin, "/").headers["Location"] == "/runs/run/"
        for path in [*(f"run/files/{each}" for each in files), "neighbour/", "..%2Fneighbour/"]:
            assert Reply(origin, f"/runs/{path}").status == 404, path
    with serving(run.path / "artifacts") as origin:
        for name in ("..%2F..%2Fneighbour", str(tmp_path / "neighbour").replace("/", "%2F")):
            assert Reply(origin, f"/runs/{name}/").status == 404
