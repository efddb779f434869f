// A look at the data before training, so that a bad label or a missing file on a list's last line
// does not end the run an hour later.
#pragma once

namespace caffe::core {

class Executor;

/// Checks, for each built-in data layer of a net, that the files it lists are there and that its
/// labels suit the layers that read them. What this does not reach in a few seconds is checked when
/// it is read. Throws Error with the layer and the record.
void RunPreflight(const Executor& net);

}  // namespace caffe::core
