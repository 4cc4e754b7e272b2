import pytest

from explore_cluster.base.errors import InputError
from explore_cluster.fleet.store.address import Address


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("redis://:hunter2@host", "redis://host:6379/0"),
        (" rediss://lab:hunter%402%2f!@host:7000/3\n", "rediss://host:7000/3"),
        ("redis://lab:hunter2@[::1]:7000", "redis://[::1]:7000/0"),
        ("redis+socket:///run/redis.sock?db=2&password=hunter%2f2", "unix:///run/redis.sock?db=2"),
    ],
)
def test_a_password_is_hidden_in_every_form_that_it_takes(url, shown):
    address = Address(url)

    assert str(address) == shown
    assert "hunter" not in address.scrub(f"{url} {address.broker_settings()}")
    assert not address.without_login().has_password


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("host:6379", "is not valid"),
        ("redis://:hunter/2@host", "percent-encode"),
        ("redis://:2#hunter@host", "percent-encode"),
        ("redis://:hunter2@", "names no server"),
        ("redis://:hunter2@host/main", "database is not a number"),
        ("redis://:hunter2@host?ssl_ca_certs=ca.crt", "it needs rediss://"),
        ("rediss://:hunter2@host?ssl_ca_cert=ca.crt", 'did you mean "ssl_ca_certs"'),
        ("rediss://:hunter2@host?ssl_ca_certs=/no/ca.crt", "/no/ca.crt, which this user cannot"),
    ],
)
def test_a_bad_url_is_refused_with_its_cause_and_without_its_password(url, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        Address(url)

    assert "hunter" not in str(refusal.value)
