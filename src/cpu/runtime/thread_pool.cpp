#include "cpu/runtime/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <optional>
#include <thread>
#include <utility>

#include "core/message.h"
#include "cpu/runtime/cgroup.h"
#include "cpu/runtime/cores.h"
#include "cpu/runtime/immortal.h"

namespace pullback {
namespace cpu {
namespace {

/// The first of a list such as "4,2". Nothing if the variable is unset or is no count.
std::optional<int> count_in(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return std::nullopt;
  char* end = nullptr;
  const long count = std::strtol(text, &end, 10);
  end += std::strspn(end, " \t");
  if (count < 1 || count > INT_MAX || (*end != '\0' && *end != ',')) return std::nullopt;
  return static_cast<int>(count);
}

int default_thread_count() {
  if (const std::optional<int> own = count_in("PULLBACK_NUM_THREADS")) return *own;
  return std::min({Cores().count(), cgroup_cpu_quota().value_or(INT_MAX),
                   count_in("OMP_NUM_THREADS").value_or(INT_MAX)});
}

/// 0 until it is set or first needed. It takes no lock, so a fork cannot leave one held.
constinit std::atomic<int> chosen_thread_count = 0;

int thread_count() {
  if (int none = 0; chosen_thread_count == none) {
    chosen_thread_count.compare_exchange_strong(none, default_thread_count());
  }
  return chosen_thread_count;
}

/// Ops come in bursts, and waking a sleeping thread costs as much as a small one, so spin first.
void wait_while(const std::atomic<int>& word, int value) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
  while (word == value && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
  word.wait(value);
}

/// Its threads are never joined, so neither is it ever destroyed: exit does not have to wait.
class Pool {
 public:
  void run(int count, const ParallelFor::Task& task) {
    // The cores are taken, so a second caller loses nothing by working alone.
    if (busy_.exchange(true)) return task(0);
    grow(count - 1);
    ++call_;
    task_ = &task;
    all_called_ = size_ == count - 1;
    finished_ = 0;
    tickets_ = count - 1;
    tickets_.notify_all();
    task(0);

    // The queue is empty by now, so no thread that is yet to wake is waited for.
    const int started = count - 1 - tickets_.exchange(0);
    for (int finished = finished_; finished < started; finished = finished_) {
      wait_while(finished_, finished);
    }
    busy_ = false;
  }

 private:
  void grow(int size) {
    if (size_ >= size) return;
    try {
      for (const Cores cores; size_ < size; ++size_) {
        std::thread worker(&Pool::serve, this, size_ + 1);
        cores.open_to(worker);
        worker.detach();
      }
    } catch (const std::exception&) {
      return;  // Fewer threads give the same result.
    }
  }

  [[noreturn]] void serve(int own_task) {
    std::uint64_t served = 0;
    while (true) {
      wait_while(tickets_, 0);
      int ticket = tickets_;
      if (ticket == 0 || !tickets_.compare_exchange_strong(ticket, ticket - 1)) continue;
      // When all are called on, each keeps its task, and with it the memory in its cache.
      if (std::exchange(served, call_) != call_) (*task_)(all_called_ ? own_task : ticket);
      ++finished_;
      finished_.notify_one();
    }
  }

  std::atomic<bool> busy_ = false;
  int size_ = 0;
  std::uint64_t call_ = 0;
  const ParallelFor::Task* task_ = nullptr;
  bool all_called_ = false;
  std::atomic<int> tickets_ = 0;
  std::atomic<int> finished_ = 0;
};

constinit Pool pool;

/// A forked child has none of the threads, so it starts again.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { std::construct_at(&pool); });

class DefaultParallelFor final : public ParallelFor {
 public:
  int threads() const override { return thread_count(); }
  void run(int count, const Task& task) override { pool.run(count, task); }
};

}  // namespace

const std::shared_ptr<ParallelFor>& default_parallel_for() {
  return immortal<ParallelFor, DefaultParallelFor>();
}

}  // namespace cpu

void set_num_threads(int count) {
  if (count < 1) {
    fail(ErrorCode::InvalidArgument, "set_num_threads: count must be at least 1, got ", count);
  }
  cpu::chosen_thread_count = count;
}

int get_num_threads() { return cpu::thread_count(); }

}  // namespace pullback
