"""Fits by group agree with R, and penalised fits with the minimum of glmnet's objective."""

from reference_cases import Case, assert_matches, each, fit_case, read_cases


@each([case for case in read_cases("groups") if "by" in case["options"]])
def test_each_group_agrees_with_r(case: Case) -> None:
    fits, expected = fit_case(case), case["expect"]["groups"]
    assert sorted(map(str, fits)) == sorted(expected)
    for label in fits:
        assert_matches(fits[label], expected[str(label)], case["rtol"])


@each(read_cases("penalised"))
def test_a_penalised_fit_finds_the_minimum(case: Case) -> None:
    # A fit does not report the objective, which its coefficients determine.
    expect = {key: value for key, value in case["expect"].items() if key not in ("objective", "lam_max")}
    assert_matches(fit_case(case), expect, case["rtol"])
