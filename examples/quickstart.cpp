// The distance from each of two points to a centre, and its gradients.
#include <pullback/pullback.h>

#include <array>
#include <cstdio>

int main() {
  using namespace pullback;
  const Context ctx = Context::cpu();

  const std::array<float, 4> points{4, 5, 1, 3};
  const std::array<float, 2> centre{1, 1};
  const Tensor x = Tensor::view(points.data(), {2, 2});  // Your memory, not a copy.
  const Tensor y = Tensor::view(centre.data(), {2});     // It broadcasts over the rows of x.

  const NormOptions rowwise{.p = 2, .axes = {-1}};
  const Tensor d = dist(ctx, x, y, rowwise);

  Tensor dx;  // An undefined output is allocated,
  std::array<float, 2> step{};
  Tensor dy = Tensor::view(step.data(), {2});  // and a defined one is written.
  const Tensor g = full(ctx, d.shape(), 1);
  dist_grad(ctx, {.x = x, .y = y, .result = d}, g, rowwise, {.dx = &dx, .dy = &dy});

  const float* distances = d.data<const float>();
  std::printf("distances: %g %g\n", distances[0], distances[1]);     // 5 2
  std::printf("gradient at the centre: %g %g\n", step[0], step[1]);  // -0.6 -1.8
}
