"""The tables and chart that benchmarks/ writes into the docs."""

from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from msgspec.structs import replace


@pytest.fixture
def results_file(script, tmp_path):
    results = script("ops.results")

    def case(group, times):
        outcomes = {name: results.Outcome("ok", time, time / 1e4) for name, time in times.items()}
        return results.Case(group, 30_000_000, outcomes)

    forms = {"cubinet-append": 21.0, "cubinet-batch-invariant": 22.0}
    cases = {
        "a": case("bf16", {"floor": 10.0, "cubinet": 20.0, "XQA": 15.0, **forms}),
        "b|<c>$": case("bf16", {"floor": 10.0, "cubinet": 80.0}),
    }
    cases["b|<c>$"].outcomes["XQA"] = results.Outcome("wrong", 1.0)
    times = {
        "floor": (10.0,),
        "cubinet": (20.0, 0.003, "", 0),
        "mamba_ssm": (70.0, 0.004, "", 9**9),
    }
    outcomes = {name: results.Outcome("ok", *fields) for name, fields in times.items()}
    cases["long"] = results.Case("scan", 30_000_000, outcomes, "chunk_scan", 20_000_000)
    prompts = {"floor": 10.0, "cubinet": 40.0, "FlashAttention-3": 50.0}
    for name, more in ("whole", {"cubinet": 60.0}), ("mixed", {"cubinet-apart": 32.0}):
        cases[name] = replace(
            case("prefill", prompts | more), family="prefill_attention", flops=12 * 10**9
        )
    host = {"chunk_scan": {"cubinet": 15.0, "mamba_ssm": 500.0}}
    results.save(
        results.Results(2, "Fake GPU", [{"torch": "2.11"}], cases, host), tmp_path / "results.json"
    )
    return tmp_path / "results.json"


@pytest.fixture
def publish(script, results_file):
    def run(text):
        page = results_file.with_name("page.md")
        page.write_bytes(text.encode())
        result = CliRunner().invoke(script("publish.pages").main, [str(results_file), str(page)])
        return result, page.read_bytes().decode()

    return run


def markers(name):
    return f"<!-- benchmark:{name} -->old<!-- /benchmark:{name} -->"


@pytest.mark.parametrize(
    ("section", "line"),
    [
        ("setup", "Measured with: Fake GPU, torch 2.11."),
        ("overview", "| `decode_attention` | XQA | 2 | 1.33 (1 of 2) | 1.33 | 4.00 | 0.0080 |"),
        ("overview", r"| `chunk_scan` | mamba\_ssm | 1 | 0.29 | 0.29 | 2.00 | 0.0030 |"),
        ("summary", "| bf16 | 2 | 4.00 | 1.50 (1 of 2) | – | – |"),
        ("times", "| a | 30 | 10.0 | 20.0 | **15.0** | – | – | 1500 | 2.00 |"),
        ("times", r"| b\|\<c\>$ | 30 | 10.0 | **80.0** | – | – | – | 375 | 8.00 |"),
        ("forms", "| a | 20.0 | +1.0 | 1.10 |"),
        ("errors", "| bf16 | 0.0080 | 0.0015 | – | – | – |"),
        ("prefill_summary", "| prefill | 2 | 0.98 | 1.20 | – | 0.0060 | 0.0050 |"),
        ("prefill", "| whole | 10.0 | 60.0 | **50.0** | 200 | 1.20 |"),
        ("mixed", "| mixed | 40.0 | **32.0** | 1.25 |"),
        ("scan", "| long | 50 | 10.0 | **20.0** | 70.0 | 2.00 | 3.50 |"),
        ("scan", "| **geometric mean** |  |  |  |  | 2.00 | 3.50 |"),
        ("step", "| **geometric mean** |  |  |  |  |  | – | – | – |"),
        ("mamba_summary", "| `chunk_scan` | 1 | 2.00 | 7.00 | – | 0.0030 | 0.0040 | – |"),
        ("scratch", "| long | 0.0 | 387.4 |"),
        ("host_costs", "| `chunk_scan` | 15.0 | – | – | – | 500.0 |"),
    ],
)
def test_a_section_shows_only_right_results(publish, section, line):
    assert line in publish(markers(section))[1].splitlines()


def test_the_setup_says_which_run_gave_which_figures(script, publish, results_file):
    module = script("ops.results")
    results = module.load(results_file)
    results.runs += [{"torch": "overwritten since"}, {"torch": "2.13", "vllm": "0.36.0"}]
    results.cases["a"].outcomes["cubinet"] = module.Outcome("ok", 1.0, run=2)
    module.save(results, results_file)
    page = publish(markers("setup"))[1]
    assert "Fake GPU, in 2 runs" in page
    assert "| 1 | `decode_attention` | floor, cubinet (1 of 2), XQA (1 of 2), " in page
    assert "| 2 | `decode_attention` | cubinet (1 of 2) | torch 2.13, vllm 0.36.0 |" in page


def test_the_rest_of_a_page_stays_as_it_was_saved(publish):
    _, page = publish(f"\ufeff# µs\r\n{markers('summary')}\r\nThe end.")
    assert page.startswith("\ufeff# µs\r\n<!-- benchmark:summary -->\r\n")
    assert page.endswith("\r\nThe end.") and "old" not in page
    assert page.count("\n") == page.count("\r\n")
    assert publish(page)[1] == page


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("prose", "has no <!-- benchmark:NAME --> marker"),
        (markers("tims"), "benchmark:tims opens none of the sections"),
        ("<!-- benchmark:times --> prose " + markers("forms"), "benchmark:times is not closed"),
    ],
)
def test_wrong_markers_change_nothing(publish, text, cause):
    result, page = publish(text)
    assert (result.exit_code, page) == (1, text) and cause in result.stderr


def test_the_chart_is_reproducible_and_labels_every_bar(publish, results_file):
    pytest.importorskip("matplotlib", reason="the chart needs matplotlib")
    assert "(results.svg)" in publish(markers("chart"))[1]
    chart = results_file.with_suffix(".svg").read_bytes()
    labels = {text.text for text in ElementTree.fromstring(chart).findall(".//{*}text")}
    assert {"a", "b|<c>$", "2.00", "8.00", "1.50", "XQA"} <= labels
    publish(markers("chart"))
    assert results_file.with_suffix(".svg").read_bytes() == chart


def test_the_overview_chart_has_a_mean_for_each_operation_with_a_peer(publish, results_file):
    pytest.importorskip("matplotlib", reason="the chart needs matplotlib")
    assert "(results.overview.svg)" in publish(markers("overview_chart"))[1]
    chart = ElementTree.parse(results_file.with_name("results.overview.svg"))
    labels = {text.text for text in chart.findall(".//{*}text")}
    assert {"decode_attention", "1.33", "prefill_attention", "0.98", "chunk_scan", "0.29"} <= labels
    assert "scan_step" not in labels
