from threadpoolctl import threadpool_info, threadpool_limits

from thinned.estimators.inspection import blas


def limits():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_the_limit_holds_until_the_last_of_overlapping_callers_leaves():
    with threadpool_limits(2, "blas"):
        before = limits()
        first = blas.one_thread()
        first.__enter__()
        with blas.one_thread():
            first.__exit__(None, None, None)
            assert limits() <= {1}
        assert limits() == before
