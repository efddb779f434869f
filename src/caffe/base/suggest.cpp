#include "caffe/base/suggest.hpp"

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <cctype>
#include <numeric>

namespace caffe::core {

static std::string Digits(std::string_view name) {
  std::string digits(name);
  std::erase_if(digits, [](char c) { return c < '0' || c > '9'; });
  return digits;
}

/// The Damerau-Levenshtein distance in its restricted form: swapping two neighbours is one edit.
static size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> older(b.size() + 1), above(b.size() + 1), row(b.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(above);
    above.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] =
          std::min({above[j - 1] + size_t{a[i - 1] != b[j - 1]}, above[j] + 1, row[j - 1] + 1});
      const bool swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      if (swapped) row[j] = std::min(row[j], older[j - 2] + 1);
    }
  }
  return row.back();
}

/// Whether `word` is rather the name of something else: it has another number (fc8 and fc7), or
/// adds a capital to `name` (AdamW and Adam).
static bool NamesAVariant(std::string_view word, std::string_view name) {
  if (const std::string digits = Digits(word); !digits.empty() && digits != Digits(name))
    return true;
  return word.size() > name.size() && word.starts_with(name) &&
         std::isupper(static_cast<unsigned char>(word[name.size()])) != 0;
}

const std::string* NearestName(std::string_view word, const std::vector<std::string>& known) {
  constexpr size_t kLongestWord = 256;
  if (word.empty() || word.size() > kLongestWord) return nullptr;
  // One edit is likely from three letters on, and then one for every four.
  size_t limit = (word.size() == 3 ? 1 : word.size() / 4) + 1;
  const std::string typed = boost::to_lower_copy(std::string(word));
  const std::string* best = nullptr;
  for (const std::string& candidate : known) {
    if (candidate.size() > word.size() + limit || NamesAVariant(word, candidate)) continue;
    const std::string name = boost::to_lower_copy(candidate);
    // People seldom mistype a first letter, but they coin names with it: GELU, CReLU, Unpooling.
    const size_t cost = EditDistance(typed, name) + size_t{typed[0] != name[0]};
    if (cost < limit) {
      limit = cost;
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
