package org.hexane;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.List;

/** What a model takes and gives, as hexane_model_info has it. */
public final class Description {
  public static final class Tensor {
    public final String name;
    public final long[] shape;
    /** Numbered as in ONNX: 1 is float32. */
    public final int type;
    public final long bytes;

    Tensor(String name, long[] shape, int type, long bytes) {
      this.name = name;
      this.shape = shape;
      this.type = type;
      this.bytes = bytes;
    }

    /** A buffer that {@link Model#run} takes for this tensor. */
    public ByteBuffer allocate() {
      return ByteBuffer.allocateDirect(Math.toIntExact(bytes)).order(ByteOrder.nativeOrder());
    }
  }

  public static final class Method {
    public final String name;
    public final List<Tensor> inputs = new ArrayList<>();
    public final List<Tensor> outputs = new ArrayList<>();

    Method(String name) {
      this.name = name;
    }
  }

  /** Where it runs: "local", "sim" or "host". */
  public String device;
  /** The most that a language model's prompt and reply may have together; 0 for other models. */
  public int contextTokens;
  /** These two turn an image scaled to 0..1 into an input. */
  public float[] mean;
  public float[] std;
  public final List<String> labels = new ArrayList<>();
  public final List<Method> methods = new ArrayList<>();

  Description() {}

  // jni.cc calls the rest.

  void setDevice(byte[] name, int contextTokens, float[] mean, float[] std) {
    this.device = Native.decode(name);
    this.contextTokens = contextTokens;
    this.mean = mean;
    this.std = std;
  }

  void addLabel(byte[] label) {
    labels.add(Native.decode(label));
  }

  void addMethod(byte[] name) {
    methods.add(new Method(Native.decode(name)));
  }

  void addTensor(byte[] name, long[] shape, int type, long bytes, boolean isInput) {
    Method method = methods.get(methods.size() - 1);
    (isInput ? method.inputs : method.outputs).add(new Tensor(Native.decode(name), shape, type, bytes));
  }
}
