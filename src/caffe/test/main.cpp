#include <glog/logging.h>
#include <gtest/gtest.h>

#include <cstdlib>

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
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
