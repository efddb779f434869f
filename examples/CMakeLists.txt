# The programs, built where Caffe's scripts look for them: build/examples/FOLDER/NAME.

if(USE_LMDB OR USE_LEVELDB)
  set(idx mnist/idx.cpp mnist/idx_database.cpp)
  caffe_tool(convert_mnist_data examples/mnist mnist/convert_mnist_data.cpp ${idx})
  caffe_tool(convert_mnist_siamese_data examples/siamese siamese/convert_mnist_siamese_data.cpp ${idx})
  caffe_tool(convert_cifar_data examples/cifar10 cifar10/convert_cifar_data.cpp)
endif()
if(USE_OPENCV)
  caffe_tool(classification examples/cpp_classification cpp_classification/classification.cpp)
endif()
caffe_tool(predict examples/predictor predictor/predict.cpp)
caffe_tool(classify examples/predictor predictor/classify.cpp)
