import java.nio.ByteBuffer;
import java.util.Locale;
import org.hexane.Description;
import org.hexane.HexaneException;
import org.hexane.Job;
import org.hexane.Model;
import org.hexane.Request;
import org.hexane.SharedBuffer;

/** JavaStream PACKAGE: does the first steps of stream_client.cc, and prints the same. */
public final class JavaStream {
  static void print(String step, double number) {
    System.out.printf(Locale.ROOT, "%s: %.2f%n", step, number);
  }

  public static void main(String[] arguments) {
    try (Model model = new Model(arguments[0]); SharedBuffer buffer = model.allocateBuffer(8000)) {
      Description.Camera camera = model.description.methods.get(0).inputs.get(0).camera;
      Description.Tensor result = model.description.methods.get(0).outputs.get(0);
      Description.Tensor state = model.description.states.get(0);
      System.out.printf("camera: %d %dx%d, %dx%d at %d,%d%n", camera.format.ordinal(), camera.width, camera.height,
          camera.target.width, camera.target.height, camera.target.left, camera.target.top);
      System.out.println("state: " + state.name + " " + state.bytes);

      Request.Binding[] frame = {new Request.Binding(buffer.bytes)};
      frame[0].strides = new long[] {80, 1};
      frame[0].chromaOffset = 66 * 80;
      for (int i = 0; i < 8000; i++) buffer.bytes.put(i, (byte) (i % 80 >= 64 ? 0 : i < 48 * 80 ? 255 : 128));
      ByteBuffer sums = result.allocate();
      Request request = new Request(frame, new Request.Binding[] {new Request.Binding(sums)});
      model.execute(request);
      print("allocated", sums.getFloat(4));
      Request.Binding codes = new Request.Binding(ByteBuffer.allocateDirect(6).order(sums.order()));
      codes.quantised = true;
      Job job = model.submit(new Request(frame, new Request.Binding[] {codes}));
      job.await();
      if (job.isDone()) print("quantised", (codes.buffer.getChar(2) - result.zeroPoint) * result.scale);

      model.readState(state.name, sums);
      print("read", sums.getFloat(4));
      model.resetState();
      model.writeState(state.name, sums);
      model.execute(request);
      print("written", sums.getFloat(4));
      request.timeoutMs = 1e-6;
      try {
        model.submit(request).await();
      } catch (HexaneException error) {
        System.out.println("late: " + error.status);
      }
      request.timeoutMs = 0;
      model.resetState();
      model.execute(request);
      print("reset", sums.getFloat(4));
      try {
        model.importBuffer(-1);
      } catch (HexaneException error) {
        System.out.println("imported: " + error.status);
      }
      model.submit(request);
    }
  }
}
