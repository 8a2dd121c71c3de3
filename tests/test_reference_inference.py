"""Robust errors, profile intervals, deviance tables, diagnostics and marginal effects agree with R."""

import numpy as np
from numpy.testing import assert_allclose
from reference_cases import Case, assert_matches, each, fit_case, frame_of, read_cases


@each(read_cases("inference"))
def test_inference_agrees_with_r(case: Case) -> None:
    frame, expect, rtol = frame_of(case), dict(case["expect"]), case["rtol"]
    fit = fit_case(case, frame)
    if limits := expect.pop("profile_ci", None):
        assert_allclose(fit.conf_int(method="profile"), [limits[name] for name in fit.names], rtol)
    for name in ("anova", "drop1"):
        if rows := expect.pop(name, None):
            table = getattr(fit, name)()
            assert list(table["term"]) == list(rows)
            assert_allclose(table[["df", "deviance"]], [[row["df"], row["deviance"]] for row in rows.values()], rtol)
            assert_allclose(np.log(table["p_value"]), np.log([row["p_value"] for row in rows.values()]), rtol, rtol)
    for kind, head in expect.pop("residuals_head", {}).items():
        assert_allclose(fit.residuals(kind)[:5], head, rtol, err_msg=kind)
    if "leverage_head" in expect:
        assert_allclose(fit.leverage()[:5], expect.pop("leverage_head"), rtol)
        assert_allclose(fit.cooks_distance()[:5], expect.pop("cooks_head"), rtol)
        assert_allclose(fit.predict_interval(frame, "link")["se"].dropna()[:5], expect.pop("predict_se_head"), rtol)
    if "ame" in expect:
        table = fit.marginal_effects().set_index("term")
        for column, wanted in (("estimate", expect.pop("ame")), ("se", expect.pop("ame_se"))):
            assert sorted(table.index) == sorted(wanted)
            assert_allclose(table.loc[list(wanted), column], list(wanted.values()), rtol)
    assert_matches(fit, expect, rtol)
