import os

import torch
from threadpoolctl import threadpool_info


def test_a_test_process_takes_no_more_threads_than_it_was_given():
    """conftest.py gives it one, unless OMP_NUM_THREADS was set. Child processes inherit that variable."""
    threads = [torch.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info())]
    assert max(threads) <= int(os.environ["OMP_NUM_THREADS"])
