#include "runtime/leftovers.h"

#include <semaphore.h>

#include <atomic>
#include <csignal>
#include <mutex>
#include <set>
#include <thread>

namespace warploom {
namespace {

struct LeftoverList {
  std::mutex mutex;
  std::set<std::filesystem::path> paths;
  sem_t signalled = {};
  std::atomic<int> signal = 0;
};

/// Null in a library, which then takes no lock that a fork could copy. It is never freed, since its thread never ends.
LeftoverList* leftover_list = nullptr;

void remove_quietly(const std::filesystem::path& path) {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

/// A handler may do almost nothing, so this thread does the work. It keeps the lock, so that nothing new is made.
void clean_up_after_signal() {
  while (sem_wait(&leftover_list->signalled) != 0) {
  }
  const std::lock_guard lock(leftover_list->mutex);
  for (const std::filesystem::path& path : leftover_list->paths) remove_quietly(path);
  std::signal(leftover_list->signal, SIG_DFL);
  std::raise(leftover_list->signal);
}

void note_signal(int number) {
  leftover_list->signal = number;
  sem_post(&leftover_list->signalled);
}

}  // namespace

void remove_leftovers_on_signals() {
  leftover_list = new LeftoverList;
  sem_init(&leftover_list->signalled, 0, 0);
  std::thread(clean_up_after_signal).detach();
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(number, note_signal) == SIG_IGN) std::signal(number, SIG_IGN);  // As under nohup.
  }
}

Leftover::Leftover(const std::function<std::filesystem::path()>& create) {
  if (leftover_list == nullptr) {
    path_ = create();
    return;
  }
  const std::lock_guard lock(leftover_list->mutex);
  path_ = create();
  leftover_list->paths.insert(path_);
}

Leftover::~Leftover() {
  remove_quietly(path_);
  if (leftover_list == nullptr) return;
  // After a signal the process must end by it, and not by the failure of whatever lost its files.
  while (leftover_list->signal != 0) std::this_thread::sleep_for(std::chrono::seconds(1));
  const std::lock_guard lock(leftover_list->mutex);
  leftover_list->paths.erase(path_);
}

}  // namespace warploom
