#include "cpu/runtime/parallel.h"

#include <condition_variable>
#include <mutex>
#include <new>
#include <thread>

#include "core/float_mode.h"

namespace pullback::cpu {
namespace {

/// The threads of one loop.
class Team {
 public:
  Team(Parts& parts, Interrupt& interrupt, const Drain& drain)
      : parts_(parts), interrupt_(interrupt), drain_(drain) {}

  void work(int thread, Workspace& workspace, bool is_caller) const {
    WorkQueue queue(parts_, thread, Poller(interrupt_, is_caller));
    const FloatMode mode;
    try {
      drain_(queue, workspace);
    } catch (const Interrupted&) {
      return;  // The caller throws the cause, once every thread is out.
    }
  }

  void run(const Context& ctx, Workspace& callers) const {
    const std::thread::id caller = std::this_thread::get_id();
    const bool watches = ctx.interrupt_check() && parts_.item_cost() > 4 * kElementsPerPoll;
    Helpers helpers;
    std::atomic<bool> short_handed = false;
    const auto task = [&](int thread) {
      if (std::this_thread::get_id() == caller) {
        work(thread, callers, /*is_caller=*/true);
        if (watches) helpers.wait(interrupt_);
      } else if (Workspace own; own) {
        if (watches) helpers.add(1);
        work(thread, own, /*is_caller=*/false);
        if (watches) helpers.add(-1);
      } else {
        short_handed = true;
      }
    };
    ctx.parallel_for()->run(parts_.threads(), std::cref(task));
    // A task that returns says that the queue is empty, so the others may have been dropped.
    if (short_handed) work(0, callers, /*is_caller=*/true);
  }

 private:
  /// Counts the other threads at work. If their last items can be long, the caller waits for them
  /// here, since inside a ParallelFor it could not poll.
  class Helpers {
   public:
    void add(int count) {
      const std::lock_guard lock(mutex_);
      working_ += count;
      if (working_ == 0) idle_.notify_one();
    }

    void wait(Interrupt& interrupt) {
      while (!become_idle()) interrupt.check_if_due();
    }

   private:
    bool become_idle() {
      std::unique_lock lock(mutex_);
      return idle_.wait_for(lock, Interrupt::kInterval, [&] { return working_ == 0; });
    }

    std::mutex mutex_;
    std::condition_variable idle_;
    int working_ = 0;
  };

  Parts& parts_;
  Interrupt& interrupt_;
  const Drain& drain_;
};

}  // namespace

void drain_in_parallel(const Context& ctx, std::int64_t items, std::int64_t elements_per_item,
                       const Drain& drain, int most_threads) {
  // The thread keeps its block, so only a call's first loop can fail here, with nothing written.
  Workspace workspace;
  if (!workspace) throw std::bad_alloc();

  Parts parts(items, elements_per_item, std::min(ctx.parallel_for()->threads(), most_threads));
  Interrupt interrupt(ctx.interrupt_check());
  const Team team(parts, interrupt, drain);
  parts.threads() == 1 ? team.work(0, workspace, /*is_caller=*/true) : team.run(ctx, workspace);
  interrupt.rethrow_if_raised();
}

}  // namespace pullback::cpu
