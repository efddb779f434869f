#include "caffe/internal_thread.hpp"

#include "caffe/device/cpus.hpp"
#include "caffe/device/device.hpp"
#include "caffe/util/rng.hpp"

namespace caffe {

/// Belongs to the thread, as Boost's interruption flag does: BlockingQueue::pop has no argument.
static thread_local std::stop_token own_stop_token;

std::stop_token InternalThread::CurrentStopToken() { return own_stop_token; }

void InternalThread::StartInternalThread() {
  if (is_started()) throw Error("the thread has already been started; stop it first");
  stop_ = {};
  const Caffe::Brew mode = Caffe::mode();
  thread_ = std::thread([this, mode, gpu = mode == Caffe::GPU ? core::CurrentGpu() : 0,
                         precision = Caffe::precision(), policy = Caffe::kernel_policy(),
                         seed = (*caffe_rng())(), ranks = Caffe::solver_count(),
                         rank = Caffe::solver_rank(), multiprocess = Caffe::multiprocess()] {
    core::UnbindThread();
    if (mode == Caffe::GPU) Caffe::SetDevice(gpu);
    Caffe::set_mode(mode);
    Caffe::set_precision(precision);
    Caffe::set_kernel_policy(policy);
    Caffe::set_random_seed(seed);
    Caffe::set_solver_count(ranks);
    Caffe::set_solver_rank(rank);
    Caffe::set_multiprocess(multiprocess);
    own_stop_token = stop_.get_token();
    try {
      InternalThreadEntry();
    } catch (const ThreadInterrupted&) {
      return;
    }
  });
}

void InternalThread::StopInternalThread() {
  if (!is_started()) return;
  stop_.request_stop();
  thread_.join();
}

}  // namespace caffe
