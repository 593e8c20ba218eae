#include "runtime/base/temporary.h"

#include <atomic>
#include <thread>

#include "runtime/base/native.h"

namespace hexane {
namespace {

// A signal's handler may not take a mutex.
std::atomic_flag list_is_taken;

// With signals held back, so that a handler never waits for the thread that it has interrupted. It
// must not allocate or free either, since those may abort.
void change_list(const std::function<void()>& change) {
  native::without_signals([&] {
    while (list_is_taken.test_and_set()) std::this_thread::yield();
    change();
    list_is_taken.clear();
  });
}

}  // namespace

// Never destroyed: a static destructor may still close a model.
std::list<Temporary::Entry>& Temporary::entries() {
  static auto* const all = new std::list<Entry>;
  return *all;
}

Temporary::Temporary(Path path) {
  std::list<Entry> own{{std::move(path)}};
  std::list<Entry>& all = entries();
  entry_ = own.begin();
  change_list([&] { all.splice(all.end(), own); });
}

Temporary::~Temporary() {
  if (!entry_->is_kept) native::remove_tree(entry_->path);
  std::list<Entry> own;
  change_list([&] { own.splice(own.end(), entries(), entry_); });
}

void Temporary::keep() {
  change_list([&] { entry_->is_kept = true; });
}

void Temporary::remove_all_on_signals() {
  entries();
  native::before_fatal_signal([] {
    while (list_is_taken.test_and_set()) {  // for good, so that other threads make no more
    }
    for (const Entry& entry : entries()) {
      if (!entry.is_kept) native::remove_tree(entry.path);
    }
  });
}

}  // namespace hexane
