#include "interpreter.h"

#include <dlfcn.h>
#include <nanobind/nanobind.h>
#include <pthread.h>
#include <unistd.h>

#include <memory>

#ifdef __GLIBC__
// Part of glibc's ABI, but no longer of its headers.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" void _pthread_cleanup_push(_pthread_cleanup_buffer*, void (*)(void*), void*) noexcept;
#endif

namespace pullback::python {
namespace {

namespace nb = nanobind;

unsigned long main_thread = 0;

#ifdef __GLIBC__
/// One build may run on Pythons before and after the function got its public name.
const auto is_finalizing = reinterpret_cast<int (*)()>(
    dlsym(RTLD_DEFAULT, Py_Version < 0x030D0000 ? "_Py_IsFinalizing" : "Py_IsFinalizing"));

void hang_if_finalizing(void* /*unused*/) {
  if (is_finalizing() == 0) return;
  while (true) pause();
}
#endif

}  // namespace

void find_main_thread() {
  const nb::object thread = nb::module_::import_("threading").attr("main_thread")();
  main_thread = nb::cast<unsigned long>(thread.attr("ident"));
  pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });
}

void run_signal_handlers() {
  if (PyThread_get_thread_ident() != main_thread) return;
  const nb::gil_scoped_acquire locked;
  if (locked.is_valid() && PyErr_CheckSignals() != 0) throw nb::python_error();
}

// Python ends such a thread with pthread_exit, and glibc then unwinds it. That aborts in a noexcept
// frame, and elsewhere drops references without the GIL. A catch would be too late, since any call
// into Python or a framework may ask for the GIL. But glibc runs a cleanup handler whose record is
// on the heap before it unwinds the first frame.
void hang_at_interpreter_exit() {
#ifdef __GLIBC__
  if (Py_Version >= 0x030E0000) return;
  thread_local std::unique_ptr<_pthread_cleanup_buffer> record;
  if (record) return;
  record = std::make_unique<_pthread_cleanup_buffer>();
  _pthread_cleanup_push(record.get(), hang_if_finalizing, nullptr);
#endif
}

}  // namespace pullback::python
