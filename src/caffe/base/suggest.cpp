#include "caffe/base/suggest.hpp"

#include <algorithm>
#include <cctype>
#include <numeric>

namespace caffe::core {

/// The Levenshtein distance, ignoring case.
static size_t EditDistance(std::string_view a, std::string_view b) {
  const auto lower = [](char c) { return std::tolower(static_cast<unsigned char>(c)); };
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (lower(letter) == lower(b[j - 1]) ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

const std::string* NearestName(std::string_view word, const std::vector<std::string>& known) {
  constexpr size_t kLongestWord = 256;
  if (word.size() > kLongestWord) return nullptr;
  size_t limit = std::max<size_t>(2, word.size() / 4) + 1;
  const std::string* best = nullptr;
  for (const std::string& candidate : known) {
    if (candidate.size() > word.size() + limit) continue;
    const size_t distance = EditDistance(word, candidate);
    if (distance < limit && distance < word.size()) {
      limit = distance;
      best = &candidate;
    }
  }
  return best;
}

std::string Suggestion(std::string_view word, const std::vector<std::string>& known) {
  const std::string* best = NearestName(word, known);
  return best != nullptr ? "; did you mean \"" + *best + "\"?" : "";
}

}  // namespace caffe::core
