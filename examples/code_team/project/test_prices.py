from prices import total_cents


def test_a_discount_comes_off_the_total():
    assert total_cents([600, 400], discount_percent=10) == 900
