from hypothesis import given
from hypothesis import strategies as st

from tests.unit.base.seeded import seeded

integers = st.integers(1, 8).flatmap(lambda w: st.tuples(st.integers(0, 256**w - 1), st.just(w)))
fields = st.lists(integers | st.binary(max_size=200), min_size=1, max_size=12)


def encoded(field):
    if isinstance(field, bytes):
        return len(field).to_bytes(4, "big") + field
    return field[0].to_bytes(field[1], "big")


def read(base, data, like):
    """Read fields of the same types as `like`. Returns them, and whether reading failed."""
    source = base.ffi.from_buffer(data)
    reader = base.ffi.new("Reader *", {"rest": (source, len(data))})
    values = []
    for field in like:
        if isinstance(field, bytes):
            string = base.c.wire_get_string(reader)
            values.append(base.ffi.unpack(string.data, string.length))
        else:
            values.append((base.c.wire_get_uint(reader, field[1]), field[1]))
    return values, reader.failed


@seeded
@given(fields)
def test_fields_are_big_endian_and_read_back(base, written):
    buffer = base.ffi.gc(base.ffi.new("Buffer *"), base.c.buffer_free)
    for field in written:
        if isinstance(field, bytes):
            base.c.wire_put_string(buffer, (base.ffi.from_buffer(field), len(field)))
        else:
            base.c.wire_put_uint(buffer, *field)
    data = base.ffi.unpack(buffer.data, buffer.length)
    assert data == b"".join(map(encoded, written))
    assert read(base, data, written) == (written, False)


@seeded
@given(fields, st.data())
def test_a_message_that_is_cut_short_fails(base, written, data):
    whole = b"".join(map(encoded, written))
    _, failed = read(base, whole[: data.draw(st.integers(0, len(whole) - 1))], written)
    assert failed
