// Times each workload, forward and backward, beside a copy that moves as many bytes.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include "copy.h"
#include "job.h"

namespace pullback::bench {
namespace {

constexpr const char* kUsage = R"(usage: pullback_bench [options]
  --benchmark_filter=REGEX  only the names that match, such as 'swiglu.*/large/float32'
  --workloads=FILE          another list than benchmarks/workloads.json
  --threads=N               for the ops and for the copy (default: all cores)
  --instruction_set=NAME    such as avx2 (default: the best)
  --rounds=N                how often the job and the copy take turns (default: 5)
  --benchmark_out=FILE      also write the results as JSON
)";

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

/// One iteration is a turn of the job and a turn of each kind of copy, so that all see the same
/// noise. The figures are medians over the runs of every turn.
void measure(benchmark::State& state, const Workload& workload) {
  constexpr double kTurnSeconds = 0.02;
  const auto repeats_for = [](double seconds) {
    return static_cast<int>(std::clamp(kTurnSeconds / seconds, 2.0, 1000.0));
  };
  const Job job = make_job(workload);
  const Copy copy(job.bytes, get_num_threads());

  std::vector<double> forward, backward, total, plain, streamed;
  copy.measure(Copy::Method::Memcpy, 1, plain);
  const int copy_repeats = repeats_for(plain[0]);
  for ([[maybe_unused]] auto turn : state) {
    const int repeats = repeats_for(seconds_of(job.forward) + seconds_of(job.backward));
    for (int i = 0; i < repeats; ++i) {
      forward.push_back(seconds_of(job.forward));
      backward.push_back(seconds_of(job.backward));
      total.push_back(forward.back() + backward.back());
    }
    state.SetIterationTime(median({total.end() - repeats, total.end()}));
    copy.measure(Copy::Method::Memcpy, copy_repeats, plain);
    copy.measure(Copy::Method::StreamingStores, copy_repeats, streamed);
  }

  const double gigabytes = static_cast<double>(job.bytes) / 1e9;
  const double copy_seconds = std::min(median(plain), median(streamed));
  state.counters = {{"forward_ms", 1e3 * median(forward)},
                    {"backward_ms", 1e3 * median(backward)},
                    {"GB/s", gigabytes / median(total)},
                    {"copy_GB/s", gigabytes / copy_seconds},
                    {"share", copy_seconds / median(total)}};
}

class Table : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context& /*context*/) override {
    std::printf("pullback %s, %s, %d threads\n%-*s %9s %9s %7s %7s %6s\n", kVersion.data(),
                std::string(instruction_set()).c_str(), get_num_threads(), kNameWidth, "workload",
                "fwd ms", "bwd ms", "GB/s", "copy", "share");
    return true;
  }

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.run_type != Run::RT_Iteration) continue;
      const auto figure = [&](const char* name) { return run.counters.at(name).value; };
      std::printf("%-*s %9.3f %9.3f %7.1f %7.1f %6.2f\n", kNameWidth,
                  run.run_name.function_name.c_str(), figure("forward_ms"), figure("backward_ms"),
                  figure("GB/s"), figure("copy_GB/s"), figure("share"));
      std::fflush(stdout);
      log_shares_ += std::log(figure("share"));
      ++rows_;
    }
  }

  void Finalize() override {
    if (rows_ > 1)
      std::printf("geometric mean of the shares: %.2f\n", std::exp(log_shares_ / rows_));
  }

 private:
  static constexpr int kNameWidth = 52;
  double log_shares_ = 0;
  int rows_ = 0;
};

int run(const std::vector<std::string>& arguments) {
  std::string path = PULLBACK_WORKLOADS;
  int rounds = 5;
  for (const std::string& argument : arguments) {
    const std::string value = argument.substr(argument.find('=') + 1);
    if (argument.starts_with("--workloads=")) {
      path = value;
    } else if (argument.starts_with("--threads=")) {
      set_num_threads(std::stoi(value));
    } else if (argument.starts_with("--instruction_set=")) {
      set_instruction_set(value);
    } else if (argument.starts_with("--rounds=")) {
      rounds = std::max(std::stoi(value), 1);
    } else {
      std::fprintf(stderr, "unknown option %s\n%s", argument.c_str(), kUsage);
      return 2;
    }
  }

  for (const Workload& workload : read_workloads(path)) {
    benchmark::RegisterBenchmark(workload.name.c_str(), measure, workload)
        ->Iterations(rounds)
        ->UseManualTime()
        ->Unit(benchmark::kMillisecond);
  }
  Table table;
  return benchmark::RunSpecifiedBenchmarks(&table) > 0 ? 0 : 1;
}

}  // namespace
}  // namespace pullback::bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv, [] { std::fputs(pullback::bench::kUsage, stdout); });
  try {
    return pullback::bench::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "pullback_bench: %s\n", error.what());
    return 1;
  }
}
