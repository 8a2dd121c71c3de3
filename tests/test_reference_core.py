"""The classical families and links agree with R."""

from reference_cases import Case, assert_matches, each, fit_case, read_cases


@each(read_cases("core"))
def test_agrees_with_r(case: Case) -> None:
    assert_matches(fit_case(case), case["expect"], case["rtol"])
