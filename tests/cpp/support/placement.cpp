#include "support/placement.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "support/indexing.h"
#include "support/target.h"

namespace pullback::test {
namespace {

constexpr std::size_t kGuardBytes = 256;
constexpr std::byte kNanGuard{0xff};
constexpr std::byte kHugeGuard{0x7b};  // Not NaN, or a stray write of an input's guard would hide.

Strides strides_of(Layout layout, const Shape& shape) {
  const int rank = shape.size();
  if (rank == 0) return {};
  std::vector<int> inner_first(rank);
  std::iota(inner_first.rbegin(), inner_first.rend(), 0);
  std::minstd_rand dice(product(shape) * 7919 + rank);
  const bool scrambled = layout == Layout::Scrambled;

  if (layout == Layout::Transposed && rank > 1) std::swap(inner_first[0], inner_first[1]);
  if (layout == Layout::ColumnMajor) std::reverse(inner_first.begin(), inner_first.end());
  if (layout == Layout::ChannelsLast && rank > 2) {
    std::rotate(inner_first.begin(), inner_first.end() - 2, inner_first.end() - 1);
  }
  if (scrambled) std::shuffle(inner_first.begin(), inner_first.end(), dice);

  const int padded_axis = scrambled                  ? static_cast<int>(dice() % rank)
                          : layout == Layout::Padded ? rank - 1
                          : layout == Layout::Heads  ? rank - 2
                                                     : -1;
  Index stride = layout == Layout::Stepped ? 2 : scrambled && dice() % 3 == 0 ? 3 : 1;
  Strides strides = shape;
  for (const int axis : inner_first) {
    const bool reversed = layout == Layout::Reversed || (scrambled && dice() % 3 == 0);
    strides[axis] = reversed ? -stride : stride;
    stride *= std::max<Index>(shape[axis], 1) + (axis == padded_axis ? 3 : 0);
  }
  return strides;
}

/// Calls `move(byte in the row-major array, byte from the view's first element, byte count)`.
template <class Move>
void for_each_run(const Tensor& view, Move move) {
  if (view.size() == 0) return;
  const auto width = static_cast<Index>(size_of(view.dtype()));
  if (view.strides() == dense_strides(view.shape())) return move(0, 0, view.size() * width);
  Index position = 0;
  for (const Index offset : offsets(view.shape(), view.strides())) {
    move(position, offset * width, width);
    position += width;
  }
}

void download_bytes(std::vector<std::byte>& to, const void* from) {
  target().context.synchronize();
  if (!to.empty()) target().download(to.data(), from, to.size());
}

bool same_bytes(const std::vector<std::byte>& a, const std::vector<std::byte>& b) {
  return std::memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace

std::string_view name(Layout layout) {
  constexpr std::array kNames = {"dense",         "unaligned", "transposed", "column-major",
                                 "channels-last", "padded",    "stepped",    "reversed",
                                 "scrambled",     "heads",     "allocated",  "unwanted"};
  return kNames.at(static_cast<std::size_t>(layout));
}

Placed::Placed(const Array& array, Layout layout, Access access) {
  const bool may_repeat = layout != Layout::Dense && access == Access::ReadOnly;
  lay_out(array.dtype(), array.shape(), may_repeat ? array.distinct_shape() : array.shape(), layout,
          access);
  for_each_run(tensor_, [&](Index position, Index offset, Index bytes) {
    std::memcpy(image_.data() + origin_ + offset, &array.bytes()[position], bytes);
  });
  upload();
}

Placed::Placed(DType dtype, const Shape& shape, Layout layout) {
  lay_out(dtype, shape, shape, layout, Access::Writable);
  upload();
}

void Placed::lay_out(DType dtype, const Shape& shape, const Shape& distinct, Layout layout,
                     Access access) {
  Strides strides = strides_of(layout, distinct);
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (distinct[axis] != shape[axis]) strides[axis] = 0;
  }
  const bool writable = access == Access::Writable;
  const std::size_t width = size_of(dtype);
  const std::size_t lead = kGuardBytes + (layout == Layout::Unaligned ? width : 0);
  const Reach reach = reach_of(shape, strides);
  origin_ = lead + reach.before * width;
  image_.assign(lead + reach.length * width + (writable ? kGuardBytes : 0),
                writable ? kHugeGuard : kNanGuard);

  const std::shared_ptr<void> block = target().allocate(image_.size());
  tensor_ = Tensor::view(static_cast<std::byte*>(block.get()) + origin_, dtype, shape,
                         {.strides = strides,
                          .device = target().context.device(),
                          .read_only = !writable,
                          .owner = block});
}

void Placed::upload() { target().upload(tensor_.owner().get(), image_.data(), image_.size()); }

std::vector<std::byte> Placed::download() const {
  std::vector<std::byte> now(image_.size());
  download_bytes(now, tensor_.owner().get());
  return now;
}

bool Placed::unchanged() const { return same_bytes(download(), image_); }

bool Placed::guards_intact() const {
  std::vector<std::byte> now = download();
  for_each_run(tensor_, [&](Index /*position*/, Index offset, Index bytes) {
    std::memcpy(now.data() + origin_ + offset, image_.data() + origin_ + offset, bytes);
  });
  return same_bytes(now, image_);
}

Tensor place(const Array& array, Layout layout) {
  return Placed(array, layout, Placed::Access::Writable).tensor();
}

Array read(const Tensor& tensor) {
  const auto width = static_cast<Index>(size_of(tensor.dtype()));
  const Reach reach = reach_of(tensor.shape(), tensor.strides());
  std::vector<std::byte> image(reach.length * width);
  download_bytes(image, static_cast<const std::byte*>(tensor.raw_data()) - reach.before * width);

  Array array(tensor.dtype(), tensor.shape());
  for_each_run(tensor, [&](Index position, Index offset, Index bytes) {
    std::memcpy(&array.bytes()[position], &image[reach.before * width + offset], bytes);
  });
  return array;
}

}  // namespace pullback::test
