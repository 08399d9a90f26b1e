import pytest

from pyctl.cluster.native import BaseLibrary
from pyctl.spec.compiler import build_base

DECLARATIONS = """
typedef struct { char *data; size_t length; size_t capacity; } Buffer;
typedef struct { Bytes rest; bool failed; } Reader;
typedef struct { char text[41]; } ShardId;

void buffer_free(Buffer *buffer);
void wire_put_uint(Buffer *buffer, uint64_t value, size_t width);
void wire_put_string(Buffer *buffer, Bytes string);
uint64_t wire_get_uint(Reader *reader, size_t width);
Bytes wire_get_string(Reader *reader);

const ShardId *topology_owner(const Topology *topology, unsigned slot);
bool topology_equal(const Topology *a, const Topology *b);
uint64_t *numbering_next(void *table, const ShardId *shard, const ShardId *run);
"""


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    """A fresh build of native/base, with more of it declared than the package needs."""
    library = BaseLibrary(build_base(tmp_path_factory.mktemp("base")))
    library.ffi.cdef(DECLARATIONS)
    return library
