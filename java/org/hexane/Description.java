package org.hexane;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.List;

/** What a model takes and gives, as hexane_model_info has it. */
public final class Description {
  /** In pixels. */
  public static final class Rectangle {
    public final int left;
    public final int top;
    public final int width;
    public final int height;

    Rectangle(long[] fields, int first) {
      left = (int) fields[first];
      top = (int) fields[first + 1];
      width = (int) fields[first + 2];
      height = (int) fields[first + 3];
    }
  }

  public static final class Camera {
    public enum Format { NV12, NV21, RGB, BGR, RGBA }

    public final Format format;
    public final int width;
    public final int height;
    /** The part of a frame that is used, and the part of the model's own input that it fills. */
    public final Rectangle source;
    public final Rectangle target;

    Camera(long[] fields) {
      format = Format.values()[(int) fields[0]];
      width = (int) fields[1];
      height = (int) fields[2];
      source = new Rectangle(fields, 3);
      target = new Rectangle(fields, 7);
    }
  }

  public static final class Tensor {
    public final String name;
    public final long[] shape;
    /** Numbered as in ONNX: 1 is float32. */
    public final int type;
    public final long bytes;
    /** 8 or 16 if it can be bound as unsigned integers, where real = scale * (integer - zeroPoint); else 0. */
    public final int quantisedBits;
    public final float scale;
    public final int zeroPoint;
    /** Of an output that is padded to a bound: the position of the output that has its true length; else -1. */
    public final int lengthOutput;
    public final int lengthAxis;
    /** Null unless it takes a camera's frames. */
    public final Camera camera;

    Tensor(String name, long[] shape, long[] fields, float scale, long[] camera) {
      this.name = name;
      this.shape = shape;
      this.type = (int) fields[0];
      this.bytes = fields[1];
      this.quantisedBits = (int) fields[2];
      this.scale = scale;
      this.zeroPoint = (int) fields[3];
      this.lengthOutput = (int) fields[4];
      this.lengthAxis = (int) fields[5];
      this.camera = camera.length > 0 ? new Camera(camera) : null;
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
  /** The inputs that each run takes from the one before. The methods do not list them. */
  public final List<Tensor> states = new ArrayList<>();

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

  // The list is 0 for inputs, 1 for outputs and 2 for states.
  void addTensor(byte[] name, int list, long[] shape, long[] fields, float scale, long[] camera) {
    Method method = methods.get(methods.size() - 1);
    Tensor tensor = new Tensor(Native.decode(name), shape, fields, scale, camera);
    (list == 0 ? method.inputs : list == 1 ? method.outputs : states).add(tensor);
  }
}
