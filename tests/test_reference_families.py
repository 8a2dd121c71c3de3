"""Families with extra parameters or several predictors, and Firth's method, agree with R."""

from reference_cases import Case, assert_matches, each, fit_case, read_cases


@each(read_cases("families"))
def test_agrees_with_r(case: Case) -> None:
    assert_matches(fit_case(case), case["expect"], case["rtol"])
