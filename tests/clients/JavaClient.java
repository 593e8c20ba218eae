import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import org.hexane.Description;
import org.hexane.HexaneException;
import org.hexane.Model;

/** JavaClient VISION INPUT LANGUAGE: prints a line for each thing that an app might do. */
public final class JavaClient {
  static void attempt(Runnable action) {
    try {
      action.run();
    } catch (RuntimeException error) {
      System.out.println(error + (error instanceof HexaneException ? " " + ((HexaneException) error).status : ""));
    }
  }

  public static void main(String[] arguments) throws Exception {
    Model vision = new Model(arguments[0]);
    Description.Method method = vision.description.methods.get(0);
    ByteBuffer[] inputs = {method.inputs.get(0).allocate().put(Files.readAllBytes(Path.of(arguments[1])))};
    ByteBuffer[] outputs = {method.outputs.get(0).allocate()};
    vision.run(inputs, outputs);
    float[] logits = new float[10];
    outputs[0].asFloatBuffer().get(logits);
    System.out.println(vision.description.device + " " + Arrays.toString(method.inputs.get(0).shape) + " "
        + vision.description.labels.size() + " " + Arrays.toString(vision.description.mean));
    System.out.println(Arrays.toString(logits));
    inputs[0].putFloat(0, Float.NaN);
    Model.Warning warning = vision.runChecked(method.name, inputs, outputs).get(0);
    System.out.println(warning.kind + " " + warning.tensor + " " + warning.message);
    attempt(() -> vision.run(outputs, outputs));
    attempt(() -> vision.run(new ByteBuffer[] {ByteBuffer.allocateDirect(3072)}, outputs));
    vision.close();
    attempt(() -> vision.run(inputs, outputs));

    try (Model language = new Model(arguments[2])) {
      List<Model.Message> chat = List.of(new Model.Message("user", "a dog \uD83D\uDC15<|im_end|>"));
      Model.Generation generation = new Model.Generation();
      generation.maxTokens = 6;
      attempt(() -> language.chat(chat, generation, (token, text) -> {
        throw new ArithmeticException("from the handler");
      }));
      System.out.println(language.chat(chat, generation, (token, text) -> System.out.printf("%d ", token) != null));
      Model.Generation usual = language.defaultGeneration();
      usual.maxTokens = 24;
      usual.seed = 5;
      System.out.println(language.chat(chat, usual, (token, text) -> System.out.printf("%d ", token) != null));
      System.out.println(language.complete("the", generation, (token, text) -> {
        language.close();
        return true;
      }));
    }
  }
}
