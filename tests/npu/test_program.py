from npu_encode.npu.memory import encoded_constant
from npu_encode.npu.program import is_same_but_for_names
from tests.support.programs import POOL, dma, pooling, program


def test_programs_are_the_same_only_if_their_constants_and_operations_are():
    def reading(content, destination=0):
        return program([dma(0, destination, buffer=encoded_constant("renamed", content, 0)), pooling(0, 64)])

    original = program([dma(0, 0), pooling(0, 64)])
    assert is_same_but_for_names(original, reading(POOL.content))
    assert not is_same_but_for_names(original, reading(POOL.content[::-1]))
    assert not is_same_but_for_names(original, reading(POOL.content, 16))
    assert not is_same_but_for_names(original, program([dma(0, 0)]))
