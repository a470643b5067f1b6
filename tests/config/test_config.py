import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import lreid_plugins as lp
from lreid_plugins.config.layers import build_settings, parse_assignment
from lreid_plugins.config.recipes import RECIPES
from lreid_plugins.runs.request import make_request


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    case=st.sampled_from([str, str.upper, str.title]),
    table=st.sampled_from(
        ["[{train}]\n{epochs} = {n}", "{train}.{epochs} = {n}", '"{train}.{epochs}" = "{n}"']
    ),
    epochs=st.integers(1, 99),
)
def test_configs_as_people_save_them(tmp_path, encoding, line_end, case, table, epochs):
    body = table.format(train=case("train"), epochs=case("epochs"), n=epochs)
    text = f"# Étude\n{case('strategy')} = 'aka'\n{case('data-root')} = 'données\\sets'\n{body}\n"
    (tmp_path / "c.toml").write_bytes(text.replace("\n", line_end).encode(encoding))
    request = make_request(tmp_path / "c.toml")
    assert (request.strategy, request.data_root) == ("aka", tmp_path / "données/sets")
    assert build_settings(request.file_settings).train.epochs == epochs


def test_a_recipe_then_the_file_then_set(tmp_path):
    (tmp_path / "c.toml").write_text(
        "seed = 3\nbenchmark = 'compact'\n[train]\nlr = 0.5\nweight_decay = 0.25"
    )
    request = make_request(
        tmp_path / "c.toml", seed=0, domains=["a"], settings={"train.lr": "0.125"}
    )
    train = build_settings(
        RECIPES["compact"].settings, request.file_settings, request.settings
    ).train
    assert (train.first_epochs, train.weight_decay, train.lr) == (12, 0.25, 0.125)
    assert (request.seed, request.benchmark) == (0, None)


def test_domains_in_a_file_start_from_it_unless_they_are_data_sets(tmp_path):
    for folder in ("site", "viper"):
        (tmp_path / "project" / folder).mkdir(parents=True)
    (tmp_path / "project/c.toml").write_text("domains = ['a=site', 'site', 'viper']")
    site = tmp_path / "project/site"
    assert make_request(tmp_path / "project/c.toml").domains == [f"a={site}", str(site), "viper"]


def test_setting_epochs_holds_for_every_domain():
    train = build_settings(RECIPES["compact"].settings, {"train.epochs": 2}).train
    assert (train.epochs_at(0), train.epochs_at(1)) == (2, 2)


def test_values_as_typed():
    typed = ["data.image_size=256X128", "train.steps_per_epoch=none", "train.schedule=Step"]
    typed += ["train.milestones=[2, 4]", "train.ramp.triplet=0,0.5", "train.restart=no"]
    found = build_settings(dict(map(parse_assignment, typed)))
    assert (found.data.image_size, found.train.steps_per_epoch) == ((256, 128), None)
    assert (found.train.milestones, found.train.ramp, found.train.restart) == (
        (2, 4),
        {"triplet": (0, 0.5)},
        False,
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("stratgy = 'aka'", "Did you mean strategy"),
        ("seed = 'one'", "seed"),
        ("seed = 1\nSeed = 2", "twice"),
        ("strategy = aka", "not valid TOML"),
        ("[[variants]]\nstrategy = 'aka'", "label"),
    ],
)
def test_bad_configs(tmp_path, text, cause):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(lp.UserError, match=cause):
        make_request(tmp_path / "c.toml")
