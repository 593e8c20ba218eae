// The list of temporary files, which a handler of fatal signals can walk at any moment.
#include <atomic>
#include <thread>

#include "runtime/base/native.h"

namespace hexane {
namespace {

// A spin lock, since a signal handler may not take a mutex.
std::atomic_flag list_is_locked;

// Runs `change` under the lock and with signals blocked, so that a handler never waits for the thread that it has
// interrupted. `change` must not allocate or free, since those may abort.
void change_list(const std::function<void()>& change) {
  native::without_signals([&] {
    while (list_is_locked.test_and_set()) std::this_thread::yield();
    change();
    list_is_locked.clear();
  });
}

// Never destroyed: a static destructor may still close a model.
std::list<Path>& temporaries() {
  static auto* const all = new std::list<Path>;
  return *all;
}

}  // namespace

Temporary::Temporary(Path path) {
  std::list<Path> own{std::move(path)};
  std::list<Path>& all = temporaries();
  entry_ = own.begin();
  change_list([&] { all.splice(all.end(), own); });
}

Temporary::~Temporary() {
  if (!entry_->empty()) native::remove_tree(*entry_);
  std::list<Path> own;
  change_list([&] { own.splice(own.end(), temporaries(), entry_); });
}

void Temporary::keep() {
  Path none;
  change_list([&] { entry_->swap(none); });
}

void Temporary::remove_all_on_signals() {
  temporaries();  // made here, since the handler must not allocate
  native::before_fatal_signal([] {
    while (list_is_locked.test_and_set()) {  // never released, so that other threads make no more files
    }
    for (const Path& path : temporaries()) {
      if (!path.empty()) native::remove_tree(path);
    }
  });
}

}  // namespace hexane
