import traceback

import pytest

from pyctl.core.url import Address, parse_url


@pytest.mark.parametrize(
    ("text", "seeds", "service", "tls"),
    [
        ("redis://a", [("a", 6379)], None, False),
        (" REDISS://a:1,[::1]:2/\r\n", [("a", 1), ("::1", 2)], None, True),
        ("redis+sentinel://a,b:7/my%20queue/0", [("a", 26379), ("b", 7)], "my queue", False),
        ("unix:///run/redis.sock", [("/run/redis.sock", 0)], None, False),
    ],
)
def test_forms(text, seeds, service, tls):
    url = parse_url(text)
    assert (list(url.seeds), url.service, url.tls) == (seeds, service, tls)


def test_a_sentinel_gets_only_its_own_credentials():
    url = parse_url("rediss+sentinel://ann:p%2F@ss@a/q/3?sentinel_password=s&ssl_ca_certs=ca.pem")
    server, sentinel = (url.options_for(Address("b", 1), flag) for flag in (False, True))
    assert (server["username"], server["password"], server["db"]) == ("ann", "p/@ss", 3)
    assert (sentinel["username"], sentinel["password"], sentinel.get("db")) == (None, "s", None)
    assert server["ssl_ca_certs"] == sentinel["ssl_ca_certs"] == "ca.pem"
    assert "p/@ss" not in repr(url)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("localhost:6379", "must start with"),
        ("redis://:hunter2@", "host or port"),
        ("redis://:hunter2@a:99999", "host or port"),
        ("redis://ann:hunter2/x@a", "Percent-encode"),
        ("redis://ann:x?hunter2@a", "Percent-encode"),
        ("redis://:hunter2@a/x", "database"),
        ("redis://a?protocol=4", "protocol"),
        ("redis://a?socket_timeout=nan", "socket_timeout"),
        ("redis://a?ssl_ca_certs=x", "rediss"),
        ("redis+sentinel://a", "service"),
        ("unix://redis.sock", "absolute"),
    ],
)
def test_a_bad_url_is_explained_and_never_quoted(text, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        parse_url(text)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
