"""Runs rules with Great Expectations."""

import gc
import logging
import os
from collections import defaultdict
from functools import cache
from typing import Any

from cuvee.core.errors import BlendError, suggest
from cuvee.quality.metrics import MetricRow
from cuvee.quality.rules import Rule
from cuvee.spec.findings import Check

# Great Expectations reads these when it is imported.
os.environ["GX_ANALYTICS_ENABLED"] = "false"
logging.getLogger("great_expectations").setLevel(logging.CRITICAL)


def run_rules(rules: list[Rule], tables: dict[str, list[MetricRow]]) -> list[Check]:
    # Rules over the same rows go as one suite, which shares their metrics and set-up.
    groups: defaultdict[tuple[str, tuple[str, ...]], list[Rule]] = defaultdict(list)
    for rule in rules:
        groups[rule.expectation.table, rule.expectation.sources].append(rule)
    checks: dict[str, Check] = {}
    for (table, sources), group in groups.items():
        rows = [row for row in tables[table] if not sources or row["source"] in sources]
        results = _validate(group, rows)
        checks |= {rule.name: _check(rule, rows, results[rule.name]) for rule in group}
    return [checks[rule.name] for rule in rules]


@cache
def _library() -> Any:
    """Collecting garbage among its million objects would add a third to the import's seconds."""
    gc.disable()
    try:
        import great_expectations
    finally:
        gc.freeze()
        gc.enable()
    return great_expectations


@cache
def _whole_table() -> Any:
    gx = _library()
    from great_expectations.data_context.types.base import ProgressBarsConfig

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("cuvee").add_dataframe_asset("metrics")
    return asset.add_batch_definition_whole_dataframe("all")


def _validate(rules: list[Rule], rows: list[MetricRow]) -> dict[str, Any]:
    gx = _library()
    import pandas as pd

    batch = _whole_table().get_batch({"dataframe": pd.DataFrame(rows)})
    expectations = [configured(rule) for rule in rules]
    for rule, expectation in zip(rules, expectations, strict=True):
        expectation.meta = {"rule": rule.name}
    suite = gx.ExpectationSuite("cuvee", expectations)
    results = batch.validate(suite, result_format="COMPLETE").results
    return {result.expectation_config.meta["rule"]: result for result in results}


def _check(rule: Rule, rows: list[MetricRow], result: Any) -> Check:
    wanted = rule.expectation
    findings = [] if result.success else _findings(rule, rows, result)
    record = wanted.model_dump(mode="json", exclude={"severity"})
    return Check(rule.name, wanted.severity, bool(result.success), findings, record)


def configured(rule: Rule) -> Any:
    """The Great Expectations object for a rule. Raises if the blend got it wrong."""
    from great_expectations.expectations import registry

    kind, kwargs = rule.expectation.type, rule.expectation.kwargs
    known = registry.list_registered_expectation_implementations()
    if kind not in known:
        message = f"{rule.name} has unknown type `{kind}`"
        raise BlendError(message, suggest(kind, known, "expectations"))
    # A condition would be evaluated as code.
    if kwargs.keys() & {"row_condition", "condition_parser"}:
        raise BlendError(f"{rule.name} has a `row_condition`", "pick its rows with `sources`")
    try:
        return registry.get_expectation_impl(kind)(**kwargs)
    except Exception as error:
        problem = " ".join(str(error).split())
        raise BlendError(f"{rule.name}: {problem}", f"correct the `kwargs` of `{kind}`") from None


def _findings(rule: Rule, rows: list[MetricRow], result: Any) -> list[str]:
    wanted = rule.expectation
    failed = [rows[index] for index in result.result.get("unexpected_index_list") or ()]
    if rule.finding and failed:
        return [f"source `{row['source']}` {rule.finding.format(**row)}" for row in failed]
    settings = ", ".join(f"{key}={value}" for key, value in wanted.kwargs.items())
    subject = f"{rule.name} ({wanted.type}: {settings})"
    if failed:
        values = result.result.get("unexpected_list") or [None] * len(failed)
        pairs = zip(failed, values, strict=True)
        return [f"source `{row['source']}` fails {subject} with {value}" for row, value in pairs]
    if "observed_value" in result.result:
        return [f"{subject} fails with {result.result['observed_value']}"]
    return [
        f"{subject} could not be evaluated; the columns are {', '.join(rows[0] if rows else ())}"
    ]
