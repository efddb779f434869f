#include <glog/logging.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <memory>

namespace {

/// The brief printer, less the reasons for skips. Without a GPU there are thousands, and they would
/// bury a failure.
class FailurePrinter : public testing::EmptyTestEventListener {
 public:
  explicit FailurePrinter(std::unique_ptr<testing::TestEventListener> brief)
      : brief_(std::move(brief)) {}

  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (!result.skipped()) brief_->OnTestPartResult(result);
  }
  void OnTestEnd(const testing::TestInfo& test) override { brief_->OnTestEnd(test); }
  void OnTestIterationEnd(const testing::UnitTest& tests, int iteration) override {
    brief_->OnTestIterationEnd(tests, iteration);
  }

 private:
  std::unique_ptr<testing::TestEventListener> brief_;
};

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (GTEST_FLAG_GET(brief)) {
    testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
    std::unique_ptr<testing::TestEventListener> brief(
        listeners.Release(listeners.default_result_printer()));
    listeners.Append(new FailurePrinter(std::move(brief)));
  }
  FLAGS_logtostderr = true;
  if (std::getenv("GLOG_stderrthreshold") == nullptr) {
    // Records still reach the sinks that tests install, but only errors are printed.
    FLAGS_logtostderr = false;
    FLAGS_stderrthreshold = google::GLOG_ERROR;
    for (const auto level : {google::GLOG_INFO, google::GLOG_WARNING, google::GLOG_ERROR}) {
      google::SetLogDestination(level, "");
    }
  }
  google::InitGoogleLogging(argv[0]);
  return RUN_ALL_TESTS();
}
