#include <gtest/gtest.h>

#include "device.h"
#include "pullback/pullback.h"
#include "support/check.h"

namespace pullback::test {
namespace {

/// All that `enqueue` puts on the target's stream. The capture fails if it synchronises.
class Graph {
 public:
  explicit Graph(const std::function<void()>& enqueue) {
    must(cudaStreamBeginCapture(target_stream(), cudaStreamCaptureModeGlobal));
    EXPECT_NO_THROW(enqueue());
    must(cudaStreamEndCapture(target_stream(), &graph_));
    must(cudaGraphInstantiate(&executable_, graph_, 0));
  }
  ~Graph() {
    EXPECT_EQ(cudaGraphExecDestroy(executable_), cudaSuccess);
    EXPECT_EQ(cudaGraphDestroy(graph_), cudaSuccess);
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  void replay() const { must(cudaGraphLaunch(executable_, target_stream())); }

 private:
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
};

void overwrite(Tensor tensor, const Array& values) {
  copy(target().context, place(values), &tensor);
}

/// Captures the call, and holds a replay on each set of inputs to a checked plain call.
void check_replays(Call call, const std::vector<std::vector<Array>>& input_sets) {
  SCOPED_TRACE(describe(call));
  std::vector<Tensor> inputs;
  for (const Array& input : call.inputs) {
    const Tensor absent = input.defined() ? Tensor::shape_only(input.shape()) : Tensor();
    inputs.push_back(input.has_values() ? place(input) : absent);
  }

  std::vector<Tensor> outputs(call.output_count());
  std::vector<Tensor*> pointers;
  pointers.reserve(outputs.size());
  for (Tensor& output : outputs) pointers.push_back(&output);
  invoke(target().context, call, inputs, pointers);
  const Graph graph([&] { invoke(target().context, call, inputs, pointers); });

  for (const std::vector<Array>& values : input_sets) {
    call.inputs = values;
    for (std::size_t at = 0; at < inputs.size(); ++at) {
      if (values[at].has_values()) overwrite(inputs[at], values[at]);
    }
    graph.replay();
    std::vector<Array> replayed;
    replayed.reserve(outputs.size());
    for (const Tensor& output : outputs)
      replayed.push_back(output.defined() ? read(output) : Array());
    EXPECT_TRUE(same_bits(replayed, check(call)));
  }
}

TEST(Graph, EveryOpReplaysWithChangedInputs) {
  Random random;
  for (const Call& call : sample_calls(DType::Float32, 2000)) {
    std::vector<Array> changed = call.inputs;
    // The first input is data in every op. Others may be results that were saved from it.
    const bool has_saved_values = call.is_backward() && call.inputs.size() > 3;
    if (!changed.empty() && changed[0].has_values() && !has_saved_values) {
      changed[0] = random.values(changed[0].dtype(), changed[0].shape());
    }
    check_replays(call, {changed, call.inputs});
  }
}

// Whether a norm must be rescaled is decided on the GPU, so anew in each replay. The shape is long
// enough for scratch memory, which the graph then owns.
TEST(Graph, ANormIsRescaledInJustTheReplaysThatNeedIt) {
  Random random;
  const Shape shape = {20000};
  const Array plain = random.values(DType::Float32, shape);
  const Array huge = random.values(DType::Float32, shape, 1e30L);
  check_replays({"p_norm", {plain}}, {{huge}, {plain}, {huge}});
}

// So is which rows take more passes, and how many rows a mean divides by.
TEST(Graph, EachReplayOfARowOpLooksAtItsRowsAnew) {
  Random random;
  const Shape shape = {12, 256};
  const Array plain = random.values(DType::BFloat16, shape);
  const Array huge = random.values(DType::BFloat16, shape, 1e30L);
  const Array weight = random.values(DType::Float32, {256});
  check_replays({"rms_norm_grad", {plain, weight, plain}},
                {{huge, weight, plain}, {plain, weight, plain}});

  const Array labels = random.integers(DType::Int64, {12}, 0, 255);
  Array fewer = labels;
  fewer.set(3, kIgnored);
  check_replays({"cross_entropy", {plain, labels}}, {{huge, fewer}, {plain, labels}});
}

TEST(Graph, ACopyFromAnotherGpuReplays) {
  if (gpu_count() < 2) GTEST_SKIP() << "needs two GPUs";
  int connected = 0;
  must(cudaDeviceCanAccessPeer(&connected, 0, 1));
  if (connected == 0) GTEST_SKIP() << "needs peer access";
  const Context other = Context::cuda(1);
  Tensor there = Tensor::empty(other, {3}, DType::Float32);
  other.synchronize();
  Tensor here = place(Array(DType::Float32, {3}));
  const Graph graph([&] { copy(target().context, there, &here); });
  for (const int value : {1, 2}) {
    copy(other, full(other, {3}, value, {.dtype = DType::Float32}), &there);
    other.synchronize();
    graph.replay();
    EXPECT_EQ(read(here).to_vector(), std::vector<Real>(3, value));
  }
}

}  // namespace
}  // namespace pullback::test
