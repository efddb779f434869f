#pragma once

namespace caffe {

/// Makes the compiler check expressions whose results a test has no use for.
template <typename... Results>
void Use(const Results&...) {}

}  // namespace caffe
