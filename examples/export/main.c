// One decode step of two sequences. All keys are zero, so each result is the mean of its values.
#include <stdio.h>
#include <string.h>

#include "llama.h"

enum { BATCH = 2, PAGES = 3, WIDTH = 2, PAGE_VALUES = 16 * 8 * 128, QUERY_VALUES = 32 * 128 };

static void check(CUresult status) {
  if (status == CUDA_SUCCESS) return;
  fprintf(stderr, "%s\n", llama_explain(status));
  exit(1);
}

// Device memory with a copy of `host`, or else with zeros.
static CUdeviceptr on_device(const void* host, size_t bytes) {
  CUdeviceptr address;
  check(cuMemAlloc(&address, bytes));
  check(host ? cuMemcpyHtoD(address, host, bytes) : cuMemsetD8(address, 0, bytes));
  return address;
}

static float from_bf16(uint16_t bits) {
  const uint32_t wide = (uint32_t)bits << 16;
  float value;
  memcpy(&value, &wide, sizeof value);
  return value;
}

int main(void) {
  CUdevice device;
  CUcontext context;
  check(cuInit(0));
  check(cuDeviceGet(&device, 0));
  check(cuDevicePrimaryCtxRetain(&context, device));
  check(cuCtxSetCurrent(context));

  llama_kernels* kernels;
  llama_workspace workspace = {0, 0, 0};
  check(llama_load(&kernels));
  check(llama_workspace_bytes(&workspace.bytes));
  workspace.address = on_device(NULL, workspace.bytes);
  workspace.is_zeroed = 1;

  static uint16_t values[PAGES][PAGE_VALUES], results[BATCH][QUERY_VALUES];
  const uint16_t of_page[PAGES] = {0x3f80, 0x4040, 0x40a0};  // 1, 3 and 5
  for (int page = 0; page < PAGES; ++page) {
    for (int n = 0; n < PAGE_VALUES; ++n) values[page][n] = of_page[page];
  }
  const int32_t lengths[BATCH] = {32, 9}, table[BATCH][WIDTH] = {{0, 1}, {2, -1}};
  const CUdeviceptr q = on_device(NULL, sizeof results), out = on_device(NULL, sizeof results);
  const CUdeviceptr k_cache = on_device(NULL, sizeof values);
  const CUdeviceptr v_cache = on_device(values, sizeof values);
  const CUdeviceptr seq_lens = on_device(lengths, sizeof lengths);
  const CUdeviceptr page_table = on_device(table, sizeof table);

  check(llama_decode(kernels, NULL, q, k_cache, v_cache, seq_lens, page_table, out, BATCH, PAGES,
                     WIDTH, workspace));

  check(cuMemcpyDtoH(results, out, sizeof results));  // which waits for the default stream
  printf("the means are %g and %g\n", from_bf16(results[0][0]), from_bf16(results[1][0]));
  check(llama_unload(kernels));
  return 0;
}
