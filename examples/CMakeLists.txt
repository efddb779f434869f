# The programs, built where Caffe's scripts look for them: build/examples/FOLDER/NAME.

set(idx mnist/idx.cpp mnist/idx_database.cpp)
caffe_tool(convert_mnist_data examples/mnist mnist/convert_mnist_data.cpp ${idx})
caffe_tool(convert_mnist_siamese_data examples/siamese siamese/convert_mnist_siamese_data.cpp ${idx})
caffe_tool(convert_cifar_data examples/cifar10 cifar10/convert_cifar_data.cpp)
caffe_tool(classification examples/cpp_classification cpp_classification/classification.cpp)
caffe_tool(predict examples/predictor predictor/predict.cpp)
