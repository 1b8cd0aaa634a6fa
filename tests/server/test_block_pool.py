import gc

import numpy as np

from kernelproof._tensors import TensorSpec
from kernelproof_server.block_pool import BlockPool, OrdinaryBlock


def test_the_pool_keeps_to_its_budget_and_lends_no_block_twice():
    pool = BlockPool(OrdinaryBlock, budget=1024)
    first, second = pool.borrow(300)[10:].view(np.uint16), pool.borrow(512)
    address = first.ctypes.data - 10
    assert second.size == 512
    assert pool.borrow(1) is None
    del first
    assert pool.borrow(400).ctypes.data == address
    assert pool.borrow(1024) is None
    del second
    gc.collect()
    assert pool.borrow(1024).size == 1024


def test_only_idle_blocks_are_released_and_only_after_a_quiet_spell():
    obtained = []
    pool = BlockPool(lambda size: obtained.append(size) or OrdinaryBlock(size), budget=1024)
    held = pool.borrow(512)
    pool.borrow(512)
    pool.release_if_quiet(3600)
    pool.borrow(512)
    assert len(obtained) == 2
    pool.release_if_quiet(-1)
    again = pool.borrow(512)
    assert len(obtained) == 3
    assert not np.shares_memory(held, again)
    assert pool.borrow(1) is None


def test_ordinary_memory_serves_when_the_system_refuses_a_block():
    pool = BlockPool(lambda size: OrdinaryBlock(size << 50), budget=1024)
    array = pool.array(TensorSpec((3, 5), np.dtype("float16")))
    assert pool.borrow(30) is None
    assert (array.shape, array.dtype) == ((3, 5), np.float16)
