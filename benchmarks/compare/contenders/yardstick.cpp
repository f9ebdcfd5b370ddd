// The C++ benchmark's copy, for ctypes.
#include "../../copy.h"

#include <algorithm>

using pullback::bench::Copy;

extern "C" {

Copy* copy_create(std::int64_t traffic, int threads) { return new Copy(traffic, threads); }

void copy_destroy(const Copy* copy) { delete copy; }

void copy_measure(const Copy* copy, bool streaming, int repeats, double* seconds) {
  std::vector<double> measured;
  copy->measure(streaming ? Copy::Method::StreamingStores : Copy::Method::Memcpy, repeats,
                measured);
  std::ranges::copy(measured, seconds);
}
}
