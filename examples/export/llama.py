"""The decode step of Llama 3 8B, for main.c."""

import cubinet
from cubinet_build.export import Array, Library, Size

library = Library("llama", gpu="h100", sm_count=132)

batch, pages, width = Size("batch", 256), Size("pages", 1 << 20), Size("width", 8192)
cache = Array("bf16", pages, 16, 8, 128)
library.add(
    "decode",
    cubinet.decode_attention,
    q=Array("bf16", batch, 32, 128),
    k_cache=cache,
    v_cache=cache,
    seq_lens=Array("int32", batch),
    page_table=Array("int32", batch, width),
)
