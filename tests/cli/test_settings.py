"""lab.toml as people save it."""

import pytest

from nxlab import settings
from nxlab.errors import InputError
from nxlab.home import Home

TEXT = '[health]\nmin_battery_percent = 35\n\n[hosts.rack1]\nssh = "lab@rack1"\nidentity_file = "clé, 1"\n'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lab.toml", TEXT.encode()),
        ("lab.toml", TEXT.replace("\n", "\r\n").encode("utf-8-sig")),
        ("lab.toml", TEXT.encode("utf-16")),
        ("Lab.TOML", TEXT.encode()),
        ("lab.toml.txt", TEXT.encode()),
    ],
)
def test_every_form_gives_the_same_settings(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    loaded = settings.load(Home(tmp_path))
    assert (loaded.health.min_battery_percent, loaded.hosts["rack1"].identity_file.name) == (35, "clé, 1")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[hosts.rack1]\nssh = "a"\nadb_prot = 1\n', "Did you mean 'adb_port'?"),
        ('[hosts.local]\nssh = "a"\n', "choose another"),
        ("[health]\nmin_battery_percent = 120\n", "min_battery_percent"),
        ('[webhook]\nurl = "hooks.example.com"\n', "url"),
        ("[storage]\nmax_gb = true\n", "'storage.max_gb' is True: It should be a number"),
        ("[limits.users.ci]\nmax_queued_jobs = false\n", "max_queued_jobs"),
        ("[health]\nalert_after_s = true\n", "alert_after_s"),
        ('[power_cycle]\nphone = "stub\u00a0-p 2"\n', "U+00A0"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(tmp_path, text, said):
    (tmp_path / "lab.toml").write_text(text)
    with pytest.raises(InputError) as refusal:
        settings.load(Home(tmp_path))
    assert "lab.toml" in refusal.value.message
    assert said in refusal.value.message


def test_false_still_means_zero_where_it_did_in_the_first_release(tmp_path):
    (tmp_path / "lab.toml").write_text("[phones]\nmax_redos = false\n[health]\nmin_battery_percent = false\n")
    loaded = settings.load(Home(tmp_path))
    assert (loaded.phones.max_redos, loaded.health.min_battery_percent) == (0, 0)


@pytest.mark.parametrize("has_file", [False, True])
def test_a_slip_in_adbs_port_does_not_lead_to_another_server(tmp_path, monkeypatch, has_file):
    if has_file:
        (tmp_path / "lab.toml").write_text("[local]\nstart_server = false\n")
    for given, port in (("", 5037), ("5038\r", 5038)):
        monkeypatch.setenv("ANDROID_ADB_SERVER_PORT", given)
        assert settings.load(Home(tmp_path)).local.adb_port == port
    for given in ("5O38", "localhost:5038", "0", "70000"):
        monkeypatch.setenv("ANDROID_ADB_SERVER_PORT", given)
        with pytest.raises(InputError, match="ANDROID_ADB_SERVER_PORT"):
            settings.load(Home(tmp_path))
