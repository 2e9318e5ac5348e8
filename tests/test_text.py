from hypothesis import given
from hypothesis import strategies as st

from npu_encode.text import decode_text

_LINES = ["[System_Config.Board]", "Sram_clock_scale=1.0", "const uint8_t model[] = {", "  0x1c, 0x00, 0x54, 0x46,"]


@given(
    st.lists(st.sampled_from(_LINES), min_size=2, max_size=40),
    st.text("abc .äéñß°µ€", max_size=30),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]),
)
def test_code_survives_any_encoding_of_the_comments_around_it(lines, comment, encoding):
    code = "\r\n".join(lines)
    assert decode_text(f"{code}\r\n// {comment}\r\n".encode(encoding)).startswith(code)
