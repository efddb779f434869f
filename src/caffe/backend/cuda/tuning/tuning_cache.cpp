#include "caffe/backend/cuda/tuning/tuning_cache.hpp"

#include <unistd.h>

#include <fstream>
#include <sstream>

#include "caffe/base/environment.hpp"
#include "caffe/base/log.hpp"
#include "caffe/error.hpp"

namespace caffe::core::cuda {

static std::string CacheLine(const std::string& key, const TuningCache::Choice& choice) {
  const std::string fields =
      Text(key, '\t', choice.family, '\t', choice.index, '\t', choice.halvings, '\t', choice.note);
  return Text(fields, '\t', std::hex, std::hash<std::string>()(fields), '\n');
}

TuningCache::TuningCache(std::filesystem::path file) : file_(std::move(file)) {
  std::ifstream in(file_);
  int64_t unreadable = 0;
  for (std::string line; std::getline(in, line);) unreadable += !in.eof() && ReadLine(line) ? 0 : 1;
  if (unreadable == 0) return;
  LOG(WARNING) << file_ << " has " << unreadable << " lines that are damaged or of another format; "
               << "they are dropped, and those kernels will be timed again";
  Rewrite();
}

bool TuningCache::ReadLine(const std::string& line) {
  std::istringstream fields(line);
  std::string key;
  Choice choice;
  std::getline(std::getline(fields, key, '\t'), choice.family, '\t');
  std::getline((fields >> choice.index >> choice.halvings).ignore(), choice.note, '\t');
  if (choice.index < 0 || choice.halvings < 0 || CacheLine(key, choice) != line + '\n')
    return false;
  choices_[key] = choice;
  return true;
}

void TuningCache::Rewrite() {
  const std::string fresh = Text(file_.string(), '.', getpid());
  std::ofstream out(fresh);
  for (const auto& [key, choice] : choices_) out << CacheLine(key, choice);
  out.close();
  if (out && std::rename(fresh.c_str(), file_.c_str()) == 0) return;
  std::remove(fresh.c_str());
  GiveUpFile();
}

void TuningCache::GiveUpFile() {
  LOG(WARNING) << "Cannot write " << file_ << ", so kernels will be timed again in the next run; "
               << "set CAFFE_CACHE_DIR to a writable folder";
  file_.clear();
}

TuningCache& TuningCache::Default() {
  static TuningCache cache(CacheFolder().empty() ? "" : CacheFolder() / "tuning.tsv");
  return cache;
}

std::optional<TuningCache::Choice> TuningCache::Find(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const auto found = choices_.find(key);
  return found == choices_.end() ? std::nullopt : std::optional(found->second);
}

void TuningCache::Add(const std::string& key, const Choice& choice) {
  const std::lock_guard lock(mutex_);
  choices_[key] = choice;
  if (file_.empty()) return;
  std::error_code reported_below;
  std::filesystem::create_directories(file_.parent_path().lexically_normal(), reported_below);
  std::ofstream out(file_, std::ios::app);
  if (!(out << CacheLine(key, choice) << std::flush)) GiveUpFile();
}

}  // namespace caffe::core::cuda
