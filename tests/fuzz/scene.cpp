#include "scene.h"

#include <algorithm>
#include <cstring>
#include <sstream>

#include "support/target.h"

namespace pullback::test {

Scene::Scene(Random& random) : random_(random), odds_of_sharing_(random.one_in(2) ? 2 : 100) {}

Scene::Operand Scene::add(DType dtype, const Shape& shape, bool wild) {
  Operand operand{{dtype, shape, (wild ? wild_strides : nested_strides)(shape, random_)},
                  operands_.size(),
                  !wild};
  View& view = operand.view;
  if (random_.one_in(3)) view.lowest = random_start(dtype, 64, random_);
  if (operands_.empty()) return operands_.emplace_back(operand);

  // Kernels have their fastest paths where operands agree, so that must be common.
  const Operand other = random_.pick(operands_);
  if (other.view.shape == shape && (other.nested || wild) && !random_.one_in(3)) {
    view.strides = other.view.strides;
    operand.nested = other.nested;
  }
  if (random_.one_in(odds_of_sharing_)) {
    const Index width = view.width();
    const std::array starts{other.view.lowest / width * width, other.view.lowest / width * width,
                            (other.view.end() + width - 1) / width * width,
                            random_start(dtype, other.view.end(), random_)};
    view.lowest = random_.pick(starts);
    operand.block = other.block;
  }
  return operands_.emplace_back(operand);
}

Scene::Operand Scene::add_input(const Array& array) {
  contents_.push_back(&array);
  return add(array.dtype(), array.shape(), random_.one_in(6));
}

Scene::Operand Scene::add_output(DType dtype, const Shape& shape) {
  return add(dtype, shape, random_.one_in(12));
}

void Scene::build() {
  constexpr std::byte kNan{0xff};
  images_.assign(operands_.size(), {kNan});
  for (const auto& [view, block, nested] : operands_) {
    images_[block].resize(std::max(std::ssize(images_[block]), view.end()), kNan);
  }
  for (std::size_t i = 0; i < contents_.size(); ++i) {
    const auto& [view, block, nested] = operands_[i];
    const std::byte* element = contents_[i]->bytes().data();
    for (const Index address : view.addresses()) {
      std::memcpy(&images_[block][address], element, view.width());
      element += view.width();
    }
  }
  for (std::vector<std::byte>& image : images_) {
    // Memory that ends at an unmapped page is only as aligned as its size.
    const auto alignment = [&](const Operand& operand) {
      return &images_[operand.block] == &image ? std::min<Index>(operand.view.width(), 8) : 1;
    };
    for (const Operand& operand : operands_) {
      while (std::ssize(image) % alignment(operand) != 0) image.push_back(kNan);
    }
    blocks_.push_back(target().allocate(image.size()));
    std::memcpy(blocks_.back().get(), image.data(), image.size());
  }
}

std::byte* Scene::start_of(std::size_t block) const {
  return static_cast<std::byte*>(blocks_[block].get());
}

Tensor Scene::tensor(const Operand& operand) const {
  return operand.view.in(start_of(operand.block));
}

bool Scene::changed_outside(const std::vector<Operand>& written) const {
  std::vector<std::vector<std::byte>> expected = images_;
  for (const auto& [view, block, nested] : written) {
    for (const Index address : view.addresses()) {
      std::memcpy(&expected[block][address], start_of(block) + address, view.width());
    }
  }
  for (std::size_t block = 0; block < expected.size(); ++block) {
    if (std::memcmp(expected[block].data(), start_of(block), expected[block].size()) != 0) {
      return true;
    }
  }
  return false;
}

std::string Scene::describe() const {
  std::ostringstream text;
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    text << (i < contents_.size() ? "\n  input " : "\n  output ") << operands_[i].view
         << " of block " << operands_[i].block;
  }
  return text.str();
}

}  // namespace pullback::test
