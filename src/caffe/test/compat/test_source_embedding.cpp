// The names that programs which embed BVLC Caffe use. The functions of EmbeddingNames are compiled
// and linked for both element types, but not run: other files test what the names do.
#include <boost/make_shared.hpp>

#include "caffe/caffe.hpp"
#include "caffe/data_transformer.hpp"
#include "caffe/layers/memory_data_layer.hpp"
#include "caffe/sgd_solvers.hpp"
#include "caffe/syncedmem.hpp"
#include "caffe/test/support/net_fixture.hpp"
#include "caffe/test/support/use.hpp"
#include "caffe/test/test_caffe_main.hpp"
#include "caffe/user_config.hpp"
#include "caffe/util/db.hpp"
#include "caffe/util/format.hpp"
#include "caffe/util/insert_splits.hpp"
#include "caffe/util/signal_handler.h"

#ifdef USE_HDF5
#include "caffe/util/hdf5.hpp"
#endif
#ifdef USE_LEVELDB
#include "caffe/util/db_leveldb.hpp"
#endif
#ifdef USE_LMDB
#include "caffe/util/db_lmdb.hpp"
#endif
#ifdef USE_OPENCV
#include <opencv2/core.hpp>
#endif

namespace embedding_program {

using namespace caffe;

template <typename T>
class EmbeddingNames {
 public:
  string file;
  vector<int> ints;
  T value = 0;
  Blob<T> blob;
  Datum datum;
  NetParameter net_param;
  SolverParameter solver_param;

  void Dependencies(int argc, char** argv, const shared_ptr<Layer<T>>& layer) {
    static_assert(std::is_same_v<shared_ptr<T>, boost::shared_ptr<T>>);
    Use(boost::dynamic_pointer_cast<MemoryDataLayer<T>>(layer),
        boost::static_pointer_cast<MemoryDataLayer<T>>(layer));
    google::InitGoogleLogging(argv[0]);
    GlobalInit(&argc, &argv);
    FLAGS_minloglevel = 1;
    LOG(INFO) << AS_STRING(CAFFE_VERSION);
    CHECK(argc) << net_param.layer(0).convolution_param().num_output();
    CHECK_EQ(argc, 1);
    Use(map<int, set<int>>(), pair<int, int>(make_pair(1, 2)), ostringstream(), stringstream(),
        fstream(file, ios::in), isnan(value), isinf(value));
  }

  void Settings() {
    const Caffe::Brew mode = Caffe::mode();
    Caffe::set_mode(mode == Caffe::CPU ? Caffe::GPU : Caffe::CPU);
    Caffe::SetDevice(0);
    Caffe::DeviceQuery();
    Caffe::set_random_seed(1);
    Caffe::set_solver_count(Caffe::solver_count());
    Caffe::set_solver_rank(Caffe::solver_rank());
    Caffe::set_multiprocess(Caffe::multiprocess());
    Use(Caffe::Get(), Caffe::CheckDevice(0), Caffe::FindDevice(), Caffe::FindDevice(1),
        Caffe::RNG(), Caffe::RNG(1), Caffe::rng_stream().generator(), Caffe::root_solver());
#ifndef CPU_ONLY
    Use(Caffe::cublas_handle(), Caffe::curand_generator());
#endif
  }

  void Arrays(BlobProto& proto) {
    static_assert(kMaxBlobAxes == 32 && std::is_same_v<decltype(blob.count()), int>);
    const Blob<T> four(1, 2, 3, 4), any(ints);
    blob.Reshape(1, 2, 3, 4);
    blob.Reshape(ints);
    blob.Reshape(BlobShape());
    blob.ReshapeLike(four);
    Use(any.num(), any.channels(), any.height(), any.width(), any.shape(), any.shape(0),
        any.num_axes(), any.count(), any.count(1), any.count(1, 2), any.shape_string(),
        any.LegacyShape(0), any.CanonicalAxisIndex(-1), any.offset(0), any.offset(0, 1, 2, 3),
        any.offset(ints), any.data_at(0, 1, 2, 3), any.data_at(ints), any.diff_at(0, 1, 2, 3),
        any.diff_at(ints), any.cpu_data(), any.cpu_diff(), any.gpu_data(), any.gpu_diff(),
        any.gpu_shape(), any.data(), any.diff(), any.asum_data(), any.asum_diff(), any.sumsq_data(),
        any.sumsq_diff(), blob.mutable_cpu_diff(), blob.mutable_gpu_diff(),
        blob.ShapeEquals(proto));
    blob.set_cpu_data(blob.mutable_cpu_data());
    blob.set_gpu_data(blob.mutable_gpu_data());
    blob.CopyFrom(any);
    blob.CopyFrom(any, true, true);
    blob.FromProto(proto);
    blob.FromProto(proto, false);
    any.ToProto(&proto);
    any.ToProto(&proto, true);
    blob.Update();
    blob.scale_data(2);
    blob.scale_diff(2);
    blob.ShareData(any);
    blob.ShareDiff(any);
  }

  void Memory(void* host, bool pinned) {
    SyncedMemory memory(4);
    memory.set_cpu_data(memory.mutable_cpu_data());
    memory.set_gpu_data(memory.mutable_gpu_data());
    Use(memory.cpu_data(), memory.gpu_data(), memory.size(), memory.head(),
        SyncedMemory::UNINITIALIZED, SyncedMemory::HEAD_AT_CPU, SyncedMemory::HEAD_AT_GPU,
        SyncedMemory::SYNCED);
#ifndef CPU_ONLY
    memory.async_gpu_push(cudaStream_t());
#endif
    CaffeMallocHost(&host, 4, &pinned);
    CaffeFreeHost(host, pinned);
  }

  void Passes(const vector<string>& stages) {
    Net<T> net(file, TEST), staged(file, TRAIN, 1, &stages), parsed(net_param);
    net.Init(net_param);
    net.Reshape();
    const vector<Blob<T>*>& outputs = net.Forward();
    Use(net.Forward(&value), net.Forward(outputs, &value), net.ForwardPrefilled(&value),
        net.ForwardFromTo(0, 1) + net.ForwardFrom(0) + net.ForwardTo(1) + net.ForwardBackward());
    net.Backward();
    net.BackwardFromTo(1, 0);
    net.BackwardFrom(1);
    net.BackwardTo(0);
    net.ClearParamDiffs();
    net.Update();
    net.set_debug_info(true);
    struct : Net<T>::Callback {
      void run(int) override {}
    } callback;
    net.add_before_forward(&callback);
    net.add_after_forward(&callback);
    net.add_before_backward(&callback);
    net.add_after_backward(&callback);
    Use(net.before_forward(), net.after_forward(), net.before_backward(), net.after_backward());
  }

  void Weights(Net<T>& net) {
    net.CopyTrainedLayersFrom(file);
    net.CopyTrainedLayersFrom("weights.caffemodel");
    net.CopyTrainedLayersFrom(net_param);
    net.CopyTrainedLayersFromBinaryProto(file);
    net.CopyTrainedLayersFromHDF5(file);
    net.ShareTrainedLayersWith(&std::as_const(net));
    net.ShareWeights();
    net.ToProto(&net_param);
    net.ToProto(&net_param, true);
    net.ToHDF5(file);
    net.ToHDF5(file, true);
  }

  void Inspection(const Net<T>& net) {
    const boost::shared_ptr<Blob<T>> named = net.blob_by_name(file);
    Use(named->count(), net.blobs(), net.layer_by_name(file), net.layers(), net.input_blobs(),
        net.output_blobs(), net.num_inputs(), net.num_outputs(), net.blob_names(),
        net.layer_names(), net.params(), net.name(), net.phase(), net.has_blob(file),
        net.has_layer(file), net.input_blob_indices(), net.output_blob_indices(), net.bottom_vecs(),
        net.top_vecs(), net.bottom_ids(0), net.top_ids(0), net.bottom_need_backward(),
        net.layer_need_backward(), net.blob_loss_weights(), net.learnable_params(), net.params_lr(),
        net.params_weight_decay(), net.has_params_lr(), net.has_params_decay(),
        net.param_names_index(), net.param_owners(), net.param_display_names(),
        Net<T>::StateMeetsRule(NetState(), NetStateRule(), file));
    Net<T>::FilterNet(NetParameter(), &net_param);
    InsertSplits(NetParameter(), &net_param);
  }

  template <template <typename> class... Classes>
  void Construct() {
    Use(Classes<T>(solver_param)..., Classes<T>(file)...);
  }

  void Solvers() {
    Construct<NesterovSolver, AdaGradSolver, RMSPropSolver, AdaDeltaSolver, AdamSolver>();
    SGDSolver<T> solver(solver_param), from_file(file);
    solver.Init(solver.param());
    solver.InitTrainNet();
    solver.InitTestNets();
    solver.Step(1);
    solver.Solve();
    solver.Solve(file.c_str());
    solver.Restore(file.c_str());
    solver.Snapshot();
    solver.ApplyUpdate();
    SignalHandler signals(SolverAction::STOP, SolverAction::SNAPSHOT);
    solver.SetActionFunction(signals.GetActionFunction());
    struct : Solver<T>::Callback {
      void on_start() override {}
      void on_gradients_ready() override {}
    } callback;
    solver.add_callback(&callback);
    Use(solver.net(), solver.test_nets(), solver.iter(), solver.type(), solver.callbacks(),
        solver.GetRequestedAction() == SolverAction::NONE, solver.history(),
        solver.GetLearningRate());
  }

  void Ranks() {
    const shared_ptr<Solver<T>> solver(SolverRegistry<T>::CreateSolver(solver_param));
    NCCL<T> nccl(solver), joined(solver, NCCL<T>::new_uid());
    vector<NCCL<T>*> ranks = {&nccl, &joined};
    NCCL<T>::InitSingleProcess(&ranks);
    nccl.set_barrier(joined.barrier());
    nccl.Broadcast();
    nccl.Run(ints, file.c_str());
    const GPUParams<T> on_gpu(solver, 0), &of_rank = nccl;
    Use(of_rank.data());
    on_gpu.Configure(solver.get());
    const Params<T>& flat = on_gpu;
    Use(flat.size(), flat.data(), flat.diff());
  }

  void Inputs(MemoryDataLayer<T>& layer, const vector<Datum>& datums) {
    layer.Reset(&value, &value, 1);
    layer.AddDatumVector(datums);
    layer.set_batch_size(layer.batch_size());
    DataTransformer<T> transformer(TransformationParameter(), TEST);
    transformer.InitRand();
    transformer.Transform(datum, &blob);
    transformer.Transform(datums, &blob);
    transformer.Transform(&blob, &blob);
    Use(layer.channels(), layer.height(), layer.width(), transformer.InferBlobShape(datum),
        transformer.InferBlobShape(datums));
#ifdef USE_OPENCV
    const vector<cv::Mat> images = {
        ReadImageToCVMat(file),          ReadImageToCVMat(file, false),
        ReadImageToCVMat(file, 2, 3),    ReadImageToCVMat(file, 2, 3, false),
        DecodeDatumToCVMat(datum, true), DecodeDatumToCVMatNative(datum)};
    layer.AddMatVector(images, ints);
    transformer.Transform(images[0], &blob);
    transformer.Transform(images, &blob);
    CVMatToDatum(images[0], &datum);
    Use(transformer.InferBlobShape(images[0]), transformer.InferBlobShape(images),
        ReadImageToDatum(file, 0, &datum), ReadImageToDatum(file, 0, false, &datum),
        ReadImageToDatum(file, 0, 2, 3, &datum), ReadImageToDatum(file, 0, 2, 3, false, &datum),
        ReadImageToDatum(file, 0, file, &datum),
        ReadImageToDatum(file, 0, 2, 3, false, "png", &datum), DecodeDatum(&datum, true),
        DecodeDatumNative(&datum));
#endif
  }

  void Files() {
    MakeTempDir(&file);
    MakeTempFilename(&file);
    ReadProtoFromTextFileOrDie(file, &datum);
    ReadProtoFromBinaryFileOrDie("mean.binaryproto", &datum);
    WriteProtoToTextFile(datum, file);
    WriteProtoToBinaryFile(datum, file);
    Use(ReadProtoFromTextFile(file, &datum), ReadProtoFromBinaryFile(file, &datum),
        ReadFileToDatum(file, &datum), ReadFileToDatum(file, 1, &datum), format_int(1),
        format_int(1, 8));
#ifdef USE_HDF5
    const hid_t group = 0;
    hdf5_load_nd_dataset(group, "data", 1, 4, &blob);
    hdf5_save_nd_dataset(group, file, blob);
    hdf5_save_int(group, file, hdf5_load_int(group, file));
    hdf5_save_string(group, file, hdf5_load_string(group, file));
    Use(hdf5_get_name_by_idx(group, hdf5_get_num_links(group) - 1));
#endif
  }

  void Upgrades(const NetParameter& old) {
    ReadNetParamsFromTextFileOrDie(file, &net_param);
    ReadNetParamsFromBinaryFileOrDie(file, &net_param);
    ReadSolverParamsFromTextFileOrDie(file, &solver_param);
    if (NetNeedsUpgrade(old)) UpgradeNetAsNeeded(file, &net_param);
    if (NetNeedsV0ToV1Upgrade(old)) UpgradeV0Net(old, &net_param);
    if (NetNeedsDataUpgrade(old)) UpgradeNetDataTransformation(&net_param);
    if (NetNeedsV1ToV2Upgrade(old)) UpgradeV1Net(old, &net_param);
    if (NetNeedsInputUpgrade(old)) UpgradeNetInput(&net_param);
    if (NetNeedsBatchNormUpgrade(old)) UpgradeNetBatchNorm(&net_param);
    if (SolverNeedsTypeUpgrade(solver_param)) UpgradeSolverType(&solver_param);
    UpgradeSolverAsNeeded(file, &solver_param);
  }

  void Databases() {
    const shared_ptr<db::DB> database(db::GetDB("lmdb")), other(db::GetDB(DataParameter::LEVELDB));
    for (const db::Mode mode : {db::READ, db::WRITE, db::NEW}) database->Open(file, mode);
    const shared_ptr<db::Cursor> cursor(database->NewCursor());
    const shared_ptr<db::Transaction> transaction(other->NewTransaction());
    for (cursor->SeekToFirst(); cursor->valid(); cursor->Next()) {
      transaction->Put(cursor->key(), cursor->value());
    }
    transaction->Commit();
    database->Close();
#ifdef USE_LMDB
    Use(db::LMDB());
#endif
#ifdef USE_LEVELDB
    Use(db::LevelDB(), shared_ptr<db::DB>(db::GetDB("leveldb")));
#endif
  }

  void Clocks() {
    Timer timer;
    CPUTimer on_host;
    timer.Start();
    on_host.Stop();
    Use(timer.Seconds(), timer.MilliSeconds(), on_host.MicroSeconds());
  }
};
INSTANTIATE_CLASS(EmbeddingNames);

/// Plain descent on w . x + b, with x = (2, 2, 2), w = (1, 1, 1) and b = 5, and on more such units.
shared_ptr<Solver<float>> LinearSolver(int units) {
  SolverParameter param;
  param.set_base_lr(0.25);
  param.set_lr_policy("fixed");
  *param.mutable_net_param() = ParseNet(Text(R"(
    layer { name: 'x' type: 'DummyData' top: 'x'
            dummy_data_param { shape { dim: [1, 3] } data_filler { value: 2 } } }
    layer { name: 'y' type: 'InnerProduct' bottom: 'x' top: 'y' loss_weight: 1 inner_product_param {
            weight_filler { value: 1 } bias_filler { value: 5 } num_output: )",
                                             units, "} }"));
  return boost::make_shared<SGDSolver<float>>(param);
}

TEST(FlatParams, CountAllLearnableElements) {
  EXPECT_EQ(Params<float>(LinearSolver(2)).size(), 8);
  EXPECT_THROW(Params<float>(nullptr), Error);
  EXPECT_THROW(GPUParams<float>(LinearSolver(1), 9999), DeviceError);
  const NCCL<float> on_cpu(LinearSolver(2));
  EXPECT_EQ(on_cpu.size(), 8);
  EXPECT_THROW(on_cpu.data(), DeviceError);
}

#ifndef CPU_ONLY

class GpuFlatParams : public GPUDeviceTest<float> {};

TEST_F(GpuFlatParams, AreTheSolversWeightsAndGradients) {
  struct Doubler : GPUParams<float>, Solver<float>::Callback {
    using GPUParams::GPUParams;
    void on_start() override {}
    void on_gradients_ready() override { caffe_gpu_scal(static_cast<int>(size()), 2.0F, diff()); }
  };
  const auto solver = LinearSolver(1);
  Doubler flat(solver, 0);
  const auto weights = [&] {
    vector<float> values(flat.size());
    caffe_gpu_memcpy(values.size() * sizeof(float), flat.data(), values.data());
    return values;
  };
  EXPECT_THROW(flat.Configure(LinearSolver(2).get()), Error);
  flat.Configure(solver.get());
  EXPECT_EQ(weights(), (vector<float>{1, 1, 1, 5}));
  solver->add_callback(&flat);
  solver->Step(2);
  EXPECT_EQ(weights(), (vector<float>{-1, -1, -1, 4}));
  caffe_gpu_set(4, 3.0F, flat.data());
  EXPECT_EQ(solver->net()->Forward()[0]->cpu_data()[0], 21);
}

TEST_F(GpuFlatParams, LeaveTheWeightsWithTheSolver) {
  const auto solver = LinearSolver(1);
  {
    const GPUParams<float> flat(solver, 0);
    flat.Configure(solver.get());
    caffe_gpu_set(4, 3.0F, flat.data());
  }
  const GPUParams<float> in_the_freed_memory(LinearSolver(1), 0);
  EXPECT_EQ(solver->net()->Forward()[0]->cpu_data()[0], 21);
}

TEST_F(GpuFlatParams, AKeptPointerShowsClearedGradients) {
  const auto solver = LinearSolver(1);
  const float* kept = solver->net()->learnable_params()[0]->gpu_diff();
  const auto first = [&] {
    float value = 0;
    caffe_gpu_memcpy(sizeof(value), kept, &value);
    return value;
  };
  solver->net()->ForwardBackward();
  EXPECT_EQ(first(), 2);
  solver->net()->ClearParamDiffs();
  EXPECT_EQ(first(), 0);
}

TEST_F(GpuFlatParams, OfARankAreMadeWithWhatTheSolverHolds) {
  const auto solver = LinearSolver(1);
  const NCCL<float> rank(solver);
  solver->net()->ForwardBackward();
  vector<float> values(rank.size());
  caffe_gpu_memcpy(values.size() * sizeof(float), rank.diff(), values.data());
  EXPECT_EQ(values, (vector<float>{2, 2, 2, 1}));
  caffe_gpu_set(4, 3.0F, rank.data());
  EXPECT_EQ(solver->net()->Forward()[0]->cpu_data()[0], 21);
}

#endif  // CPU_ONLY

}  // namespace embedding_program
